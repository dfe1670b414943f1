import { h, svg } from "../ui/dom.js";
import { clock, percent } from "../ui/format.js";
import { icon } from "../ui/icons.js";

/** One speaker's lines make one turn across a pause shorter than this. */
const BRIDGE_SECONDS = 2;
const LONGEST_NAME = 100;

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
    const left = this.#place(Math.min(seconds, this.#duration));
    for (const playhead of this.#playheads) playhead.style.left = left;
  }

  clear() {
    this.element.hidden = true;
  }

  show(lines, cast, duration) {
    this.#duration = duration;
    const turns = turnsOf(lines);
    const lanes = cast.labels.map((label) => {
      const own = turns.filter(({ speaker }) => speaker === label);
      const share = percent(lengthOf(own) / (lengthOf(turns) || 1));
      const who = h(
        "div.who",
        {},
        cast.canRename ? this.#nameInput(label, cast) : h("b.title", {}, cast.nameOf(label)),
        h("span.clock", { title: `Speaks for ${clock(lengthOf(own))}` }, share),
      );
      return h("div.lane", { "data-colour": cast.colourOf(label) }, who, this.#track(own));
    });
    this.element.replaceChildren(...lanes);
    this.#playheads = this.element.querySelectorAll(".playhead");
    this.element.hidden = !lanes.length;
  }

  #nameInput(label, cast) {
    const input = h("input", { "aria-label": `Name of speaker ${label}`, dir: "auto" });
    const restore = () => (input.title = input.value = cast.nameOf(label));
    input.maxLength = LONGEST_NAME;
    input.onfocus = () => input.select();
    input.onkeydown = ({ key }) => {
      if (key === "Escape") restore();
    };
    input.onchange = async () => {
      const typed = input.value;
      await this.#notices.attempt("rename", () => cast.rename(label, typed));
      if (input.value === typed) restore();
    };
    restore();
    return h("label", { title: "Rename" }, input, icon("pencil"));
  }

  /** It is for the eye and the pointer. The transcript's lines say the same to everyone else. */
  #track(turns) {
    const bars = turns.map(({ start, end }) =>
      svg("rect", {
        x: this.#place(start),
        width: this.#place(end - start),
        height: "100%",
        rx: 4,
      }),
    );
    const onclick = ({ clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      this.#onPick(((clientX - left) / width) * this.#duration);
    };
    return h("div.track", { onclick }, svg("svg", { "aria-hidden": "true" }, bars), h("div.playhead"));
  }

  #place(seconds) {
    return `${(100 * seconds) / (this.#duration || 1)}%`;
  }
}

function turnsOf(lines) {
  const turns = [];
  for (const { speaker, start, end } of lines.filter((line) => line.speaker)) {
    const last = turns.at(-1);
    if (last?.speaker === speaker && start - last.end < BRIDGE_SECONDS) last.end = end;
    else turns.push({ speaker, start, end });
  }
  return turns;
}

function lengthOf(turns) {
  return turns.reduce((sum, { start, end }) => sum + end - start, 0);
}
