import { icon } from "../ui/controls.js";
import { h, svg } from "../ui/dom.js";
import { formatClock, percent } from "../ui/format.js";
import { CONFLICT } from "./stored.js";

/** As many as speakers.css has. */
const COLOURS = 8;
/** One speaker's lines make one turn across a pause shorter than this. */
const MAX_GAP_SECONDS = 2;
const MAX_NAME_LENGTH = 100;

/** The speakers of a transcript, in the order that they first speak. A new name fires "change". */
export class Speakers extends EventTarget {
  labels = [];
  #names = new Map();
  #store;
  #known = [];

  /** `store(label, name)` resolves to all the names. Without it they cannot be changed. */
  constructor(store) {
    super();
    this.#store = store;
  }

  /** A label that was once shown is not offered again, since it may still have a name. */
  get unusedLabel() {
    const letters = [..."ABCDEFGHIJKLMNOPQRSTUVWXYZ"];
    const labels = ["", ...letters].flatMap((first) => letters.map((last) => first + last));
    const names = [...this.#names.values()];
    return labels.find((label) => !this.#known.includes(label) && !names.includes(label));
  }

  /** Corrections do not reorder the speakers, so that each keeps its lane and colour. */
  update(lines, names) {
    const present = new Set(lines.map(({ speaker }) => speaker).filter(Boolean));
    this.#known = [...new Set([...this.#known, ...present])];
    this.labels = this.#known.filter((label) => present.has(label));
    this.#names = new Map(Object.entries(names));
  }

  get canRename() {
    return Boolean(this.#store);
  }

  nameOf(label) {
    return this.#names.get(label) ?? defaultName(label);
  }

  colourOf(label) {
    return this.#known.indexOf(label) % COLOURS;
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
  /** By label. A lane stays in place through corrections, with any name being typed in it. */
  #lanes = new Map();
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
    this.#lanes.clear();
    this.element.replaceChildren();
    this.element.hidden = true;
  }

  show(lines, speakers, duration) {
    this.#duration = duration;
    const turns = turnsOf(lines);
    for (const [label, { element }] of this.#lanes) {
      if (speakers.labels.includes(label)) continue;
      element.remove();
      this.#lanes.delete(label);
    }
    for (const label of speakers.labels) {
      const { element, share, showName } = this.#lanes.get(label) ?? this.#addLane(label, speakers);
      const own = turns.filter(({ speaker }) => speaker === label);
      share.textContent = percent(lengthOf(own) / (lengthOf(turns) || 1));
      share.title = `Speaks for ${formatClock(lengthOf(own))}`;
      element.lastChild.replaceWith(this.#track(own));
      showName?.();
    }
    this.#playheads = this.element.querySelectorAll(".playhead");
    this.element.hidden = !this.#lanes.size;
  }

  #addLane(label, speakers) {
    const { name, showName } = speakers.canRename
      ? this.#nameInput(label, speakers)
      : { name: h("b.title", {}, speakers.nameOf(label)) };
    const share = h("span.clock");
    const colour = { "data-colour": speakers.colourOf(label) };
    const element = h("div.lane", colour, h("div.who", {}, name, share), h("div.track"));
    this.element.append(element);
    this.#lanes.set(label, { element, share, showName });
    return this.#lanes.get(label);
  }

  #nameInput(label, speakers) {
    const input = h("input", { "aria-label": `Name of speaker ${label}`, dir: "auto" });
    let [shown, saving] = ["", null];
    const restore = () => (shown = input.title = input.value = speakers.nameOf(label));
    const save = () => {
      const typed = input.value;
      if (typed === (saving ?? speakers.nameOf(label))) return;
      saving = typed;
      this.#notices.attempt("rename", async () => {
        let isConflict = false;
        try {
          await speakers.rename(label, typed);
        } catch (error) {
          // After a conflict the typing stays, for Enter to save it or Escape to drop it.
          isConflict = error.code === CONFLICT;
          throw isConflict ? renameConflict(speakers.nameOf(label)) : error;
        } finally {
          if (saving === typed) saving = null;
          if (input.value === typed && !isConflict) restore();
        }
      });
    };
    input.maxLength = MAX_NAME_LENGTH;
    input.onfocus = () => input.select();
    input.onchange = save;
    input.onkeydown = ({ key, isComposing }) => {
      if (key === "Escape" && !isComposing) restore();
      if (key === "Enter" && !isComposing) save();
    };
    const name = h("label", { title: "Rename" }, input, icon("pencil"));
    return { name, showName: () => input.value === shown && restore() };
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

function renameConflict(name) {
  const advice = "Press Enter in the name to use yours, or Escape to keep theirs.";
  return new Error(`Someone else has just named this speaker “${name}”. ${advice}`);
}
