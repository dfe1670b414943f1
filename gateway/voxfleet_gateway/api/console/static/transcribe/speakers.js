import { icon } from "../ui/controls.js";
import { h, svg } from "../ui/dom.js";
import { formatClock, percent } from "../ui/format.js";

/** As many as speakers.css has. */
const COLOURS = 8;
/** One speaker's lines make one turn across a pause shorter than this. */
const MAX_GAP_SECONDS = 2;
const MAX_NAME_LENGTH = 100;

/** The speakers of a transcript, in the order that they first speak. A new name fires "change". */
export class Speakers extends EventTarget {
  #names;
  #store;

  /** `store(label, name)` resolves to all the names. Without it they cannot be changed. */
  constructor(lines, names, store) {
    super();
    this.labels = [...new Set(lines.map(({ speaker }) => speaker).filter(Boolean))];
    this.#names = new Map(Object.entries(names));
    this.#store = store;
  }

  get canRename() {
    return Boolean(this.#store);
  }

  nameOf(label) {
    return this.#names.get(label) ?? defaultName(label);
  }

  colourOf(label) {
    return this.labels.indexOf(label) % COLOURS;
  }

  /** An empty name brings the label back. */
  async rename(label, name) {
    this.#names = new Map(Object.entries(await this.#store(label, name.trim() || null)));
    this.dispatchEvent(new Event("change"));
  }
}

/** A known speaker's label is a name already. */
function defaultName(label) {
  return /^([A-Z]{1,2}|S\d+)$/.test(label) ? `Speaker ${label}` : label;
}

/** Who spoke when: a lane for each speaker, with a name to edit and a share of the talk. */
export class Timeline {
  element = h("div.timeline", { role: "group", "aria-label": "Speaker timeline", hidden: true });
  #duration = 0;
  #playheads = [];
  #notices;
  #onPick;

  /** `onPick` is called with the seconds that were clicked. */
  constructor(notices, onPick) {
    this.#notices = notices;
    this.#onPick = onPick;
  }

  set seconds(seconds) {
    const left = this.#toPercent(Math.min(seconds, this.#duration));
    for (const playhead of this.#playheads) playhead.style.left = left;
  }

  clear() {
    this.element.hidden = true;
  }

  show(lines, speakers, duration) {
    this.#duration = duration;
    const turns = turnsOf(lines);
    const lanes = speakers.labels.map((label) => {
      const own = turns.filter(({ speaker }) => speaker === label);
      const share = percent(lengthOf(own) / (lengthOf(turns) || 1));
      const who = h(
        "div.who",
        {},
        speakers.canRename
          ? this.#nameInput(label, speakers)
          : h("b.title", {}, speakers.nameOf(label)),
        h("span.clock", { title: `Speaks for ${formatClock(lengthOf(own))}` }, share),
      );
      return h("div.lane", { "data-colour": speakers.colourOf(label) }, who, this.#track(own));
    });
    this.element.replaceChildren(...lanes);
    this.#playheads = this.element.querySelectorAll(".playhead");
    this.element.hidden = !lanes.length;
  }

  #nameInput(label, speakers) {
    const input = h("input", { "aria-label": `Name of speaker ${label}`, dir: "auto" });
    const restore = () => (input.title = input.value = speakers.nameOf(label));
    input.maxLength = MAX_NAME_LENGTH;
    input.onfocus = () => input.select();
    input.onkeydown = ({ key }) => {
      if (key === "Escape") restore();
    };
    input.onchange = async () => {
      const typed = input.value;
      await this.#notices.attempt("rename", () => speakers.rename(label, typed));
      if (input.value === typed) restore();
    };
    restore();
    return h("label", { title: "Rename" }, input, icon("pencil"));
  }

  /** The track is hidden from screen readers, which get the same from the transcript's lines. */
  #track(turns) {
    const bars = turns.map(({ start, end }) =>
      svg("rect", {
        x: this.#toPercent(start),
        width: this.#toPercent(end - start),
        height: "100%",
        rx: 4,
      }),
    );
    const onclick = ({ clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      this.#onPick(((clientX - left) / width) * this.#duration);
    };
    return h(
      "div.track",
      { onclick },
      svg("svg", { "aria-hidden": "true" }, bars),
      h("div.playhead"),
    );
  }

  #toPercent(seconds) {
    return `${(100 * seconds) / (this.#duration || 1)}%`;
  }
}

function turnsOf(lines) {
  const turns = [];
  for (const { speaker, start, end } of lines.filter((line) => line.speaker)) {
    const last = turns.at(-1);
    if (last?.speaker === speaker && start - last.end < MAX_GAP_SECONDS) last.end = end;
    else turns.push({ speaker, start, end });
  }
  return turns;
}

function lengthOf(turns) {
  return turns.reduce((sum, { start, end }) => sum + end - start, 0);
}
