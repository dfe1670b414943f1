import { fileChooser } from "../ui/audio-input.js";
import { h } from "../ui/dom.js";
import { Player } from "../ui/player.js";
import { Corrections } from "./corrections.js";
import { RememberOffers } from "./people.js";
import { toLines } from "./results.js";
import { Speakers, Timeline } from "./speakers.js";
import { Transcript } from "./transcript.js";

const NO_RECORDING = "The server has not kept this job's recording.";
const FETCHING = "Fetching the recording…";
const STALE = { message: "Your change was saved, but could not be shown. Reload the page." };
/** Decoders disagree a little on a file's length. */
const SAME_LENGTH_SECONDS = 2;
const NAME_SLACK_PX = 4;

/** A recording's player, speaker timeline and transcript, kept in sync. */
export class TranscriptViewer {
  #player = new Player();
  #transcript = new Transcript((seconds) => this.#goTo(seconds));
  #duration = NaN;
  #timeline;
  #noRecording;
  #recordingNote = h("p.note");
  #offers;
  #corrections;
  #stored = null;
  #notices;

  constructor(notices) {
    const chooser = fileChooser("Choose it to listen", (file) => this.#attach(file), {
      kind: "small",
    });
    this.#notices = notices;
    this.#timeline = new Timeline(notices, (seconds) => this.#goTo(seconds));
    this.#noRecording = h("div.row.no-recording", {}, this.#recordingNote, chooser);
    this.#offers = new RememberOffers(notices);
    this.#corrections = new Corrections(this.#transcript, notices);
    this.tools = this.#corrections.element;
    this.playback = h(
      "div.playback",
      {},
      this.#player.element,
      this.#noRecording,
      this.#timeline.element,
      this.#offers.element,
    );
    this.text = this.#transcript.element;
    this.#player.addEventListener("time", () => this.#mark(this.#player.seconds));
  }

  get unsavedItems() {
    return this.#corrections.unsavedItems;
  }

  set isFetchingRecording(isFetching) {
    this.#recordingNote.textContent = isFetching ? FETCHING : NO_RECORDING;
  }

  /** Resolves as `Player.loadFile` does. A job may have no file. */
  async load(file) {
    this.isFetchingRecording = false;
    this.#player.element.hidden = !file;
    this.#noRecording.hidden = Boolean(file);
    return file ? this.#player.loadFile(file) : this.#player.unload();
  }

  clear() {
    this.#duration = NaN;
    this.#fitNames({ labels: [] });
    this.#transcript.clear();
    this.#timeline.clear();
    this.#offers.clear();
    this.#corrections.clear();
    this.#stored = null;
  }

  addPartial(text) {
    this.#transcript.addPartial(text);
  }

  /** Only a `stored` transcript can be corrected. */
  show({ result, stored = null }) {
    const isShown = () => this.#stored === stored; // A save may end after another job is opened.
    const rename = async (label, name) => {
      const names = await stored.rename(label, name);
      if (isShown()) this.#offers.offer(stored.job.id, label, name);
      return names;
    };
    const speakers = new Speakers(stored && rename);
    this.#stored = stored;
    this.#duration = result.duration;
    this.#draw(result, speakers);
    stored?.addEventListener("change", () => isShown() && this.#draw(stored.result, speakers));
    stored?.addEventListener("stale", () => isShown() && this.#notices.warn(STALE, "stale"));
    speakers.addEventListener("change", () => {
      if (!isShown()) return;
      this.#fitNames(speakers);
      this.#transcript.showNames(speakers);
    });
    this.#mark(this.#player.seconds);
  }

  #draw(result, speakers) {
    const lines = toLines(result);
    this.#notices.clear("stale");
    speakers.update(lines, this.#stored?.job.speakers ?? {});
    this.#fitNames(speakers);
    this.#timeline.show(lines, speakers, result.duration);
    this.#timeline.seconds = this.#player.seconds;
    if (this.#stored) this.#corrections.show(this.#stored, lines, speakers);
    else this.#transcript.show(lines, speakers);
  }

  /** The names' columns, in the timeline and the text, are as wide as the longest. */
  #fitNames(speakers) {
    const ruler = new OffscreenCanvas(1, 1).getContext("2d");
    const { fontSize, fontFamily } = getComputedStyle(document.body);
    ruler.font = `600 ${fontSize} ${fontFamily}`;
    const widths = speakers.labels.map((label) => ruler.measureText(speakers.nameOf(label)).width);
    const width = `${Math.ceil(Math.max(0, ...widths)) + NAME_SLACK_PX}px`;
    for (const part of [this.playback, this.text]) part.style.setProperty("--name", width);
  }

  async #attach(file) {
    const isOther = Math.abs((await this.load(file)) - this.#duration) > SAME_LENGTH_SECONDS;
    const message = `“${file.name}” is not as long as the job's recording, so it may be another.`;
    this.#noRecording.hidden = !isOther && this.#player.canPlay;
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
