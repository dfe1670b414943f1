import { fileChooser } from "../ui/audio-input.js";
import { h } from "../ui/dom.js";
import { Player } from "../ui/player.js";
import { Cast } from "./cast.js";
import { linesOf } from "./lines.js";
import { Timeline } from "./timeline.js";
import { Transcript } from "./transcript.js";

const UNHEARD = "The server does not keep a job's recording.";
/** Decoders disagree a little on a file's length. */
const SAME_LENGTH_SECONDS = 2;
const NAME_SLACK_PX = 4;

/** A recording, its speakers and its transcript, kept at the same moment. */
export class Reader {
  #player = new Player();
  #transcript = new Transcript((seconds) => this.#goTo(seconds));
  #duration = NaN;
  #timeline;
  #unheard;
  #notices;

  constructor(notices) {
    const chooser = fileChooser("Choose it to listen", (file) => this.#attach(file), {
      kind: "small",
    });
    this.#notices = notices;
    this.#timeline = new Timeline(notices, (seconds) => this.#goTo(seconds));
    this.#unheard = h("div.row.unheard", {}, h("p.note", {}, UNHEARD), chooser);
    this.deck = h("div.deck", {}, this.#player.element, this.#unheard, this.#timeline.element);
    this.text = this.#transcript.element;
    this.#player.addEventListener("time", () => this.#mark(this.#player.seconds));
  }

  /** Resolves as `Player.loadFile` does. A job may have no file. */
  async load(file) {
    this.#player.element.hidden = !file;
    this.#unheard.hidden = Boolean(file);
    return file ? this.#player.loadFile(file) : this.#player.unload();
  }

  clear() {
    this.#duration = NaN;
    this.#fitNames({ labels: [] });
    this.#transcript.clear();
    this.#timeline.clear();
  }

  addDraft(text) {
    this.#transcript.addDraft(text);
  }

  show({ result, names, rename }) {
    const lines = linesOf(result);
    const cast = new Cast(lines, names, rename);
    this.#fitNames(cast);
    cast.addEventListener("change", () => this.#fitNames(cast));
    this.#duration = result.duration;
    this.#timeline.show(lines, cast, result.duration);
    this.#transcript.show(lines, cast);
    this.#mark(this.#player.seconds);
  }

  /** The names' columns, in the timeline and the text, are as wide as the longest. */
  #fitNames(cast) {
    const ruler = new OffscreenCanvas(1, 1).getContext("2d");
    const { fontSize, fontFamily } = getComputedStyle(document.body);
    ruler.font = `600 ${fontSize} ${fontFamily}`;
    const widths = cast.labels.map((label) => ruler.measureText(cast.nameOf(label)).width);
    const width = `${Math.ceil(Math.max(0, ...widths)) + NAME_SLACK_PX}px`;
    for (const part of [this.deck, this.text]) part.style.setProperty("--name", width);
  }

  async #attach(file) {
    const isOther = Math.abs((await this.load(file)) - this.#duration) > SAME_LENGTH_SECONDS;
    const message = `“${file.name}” is not as long as the job's recording, so it may be another.`;
    this.#unheard.hidden = !isOther && this.#player.canPlay;
    this.#notices.clear("attach");
    if (isOther) this.#notices.warn({ message }, "attach");
  }

  #goTo(seconds) {
    if (!this.#player.canPlay) return this.#mark(seconds);
    this.#player.seek(seconds);
    this.#player.play();
  }

  #mark(seconds) {
    this.#transcript.seconds = this.#timeline.seconds = seconds;
  }
}
