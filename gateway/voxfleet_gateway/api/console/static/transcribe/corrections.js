import { button } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { confirmDiscard } from "../ui/navigation.js";
import { FindBar } from "./find.js";
import { LineEditor, isSameLine } from "./line-editor.js";
import { isDoubtful } from "./transcript.js";

const UNSAVED = "the unsaved correction";
const RESTORE = "This undoes every correction to the transcript, whoever made it. Go on?";

/** The tools that correct a stored transcript, and the one line that is being edited. */
export class Corrections {
  #stored = null;
  #speakers;
  #lines = [];
  #editor = null;
  /** Whether someone else speaks during the line that is being edited. */
  #isCrosstalk = false;
  /** Where the last doubtful word that was visited starts. */
  #reviewedTo = -1;
  #transcript;
  #notices;
  #find;
  #findButton = button("Find and replace", {
    kind: "small",
    "aria-expanded": "false",
    onclick: () => this.#showFind(this.#find.element.hidden),
  });
  #doubtful = button("Next doubtful word", { kind: "small", onclick: () => this.#editDoubtful() });
  #restore = button("Restore original", { kind: "small", onclick: () => this.#askToRestore() });

  constructor(transcript, notices) {
    [this.#transcript, this.#notices] = [transcript, notices];
    const close = () => {
      this.#showFind(false);
      this.#findButton.focus();
    };
    this.#find = new FindBar(transcript, (edit) => this.#stored.change({ edits: [edit] }), close);
    const tools = h("div.row", {}, this.#findButton, this.#doubtful, this.#restore);
    this.element = h("div.corrections", { hidden: true }, tools, this.#find.element);
  }

  get unsavedItems() {
    return this.#editor?.isDirty ? [UNSAVED] : [];
  }

  clear() {
    this.#stored = this.#editor = null;
    this.#reviewedTo = -1;
    this.#showFind(false);
    this.element.hidden = true;
  }

  /** Draws `lines`, and does so again whenever the stored transcript has been read again. */
  show(stored, lines, speakers) {
    [this.#stored, this.#lines, this.#speakers] = [stored, lines, speakers];
    const { activeElement } = document;
    this.#transcript.show(lines, speakers, (line, word) => this.#edit(line, word));
    if (this.#editor) {
      const line = this.#locate(this.#editor.line);
      this.#editor.moveTo(line, speakers);
      this.#transcript.placeEditor(this.#editor.element, line, line.start);
      if (this.#editor.element.contains(activeElement)) activeElement.focus();
    }
    this.element.hidden = false;
    this.#restore.hidden = !stored.job.edited;
    this.#doubtful.hidden = !lines.some(({ words }) => words.some(isDoubtful));
    this.#find.search();
  }

  /** `word`, if given, is selected. */
  #edit(line, word) {
    if (this.#editor?.line !== line) {
      if (!confirmDiscard(this.unsavedItems)) return;
      const stored = this.#stored;
      const save = (edits, base) =>
        stored.change({ edits }, () => isSameLine(this.#locate(base), base));
      this.#isCrosstalk = overlapping(this.#lines, line).some((it) => it.speaker !== line.speaker);
      const editor = new LineEditor(line, this.#speakers, save, () => this.#close(editor));
      this.#transcript.placeEditor((this.#editor = editor).element, line, line.start);
    }
    const through = line.words.slice(0, line.words.indexOf(word) + 1);
    const end = through.reduce((all, { text }) => all + text, "").trimStart().length;
    if (word) this.#editor.focus(end - word.text.trimStart().length, end);
    else this.#editor.focus();
  }

  /**
   * What now stands in the time of `line`. Another editor may have split or joined lines, so it
   * need not be a whole one, and saving over a whole one would repeat or delete their words.
   */
  #locate(line) {
    const near = overlapping(this.#lines, line).filter(
      ({ speaker }) => !this.#isCrosstalk || speaker === line.speaker,
    );
    return this.#lines.find((each) => isSameLine(each, line)) ?? excerpt(near, line);
  }

  #close(editor) {
    if (editor !== this.#editor) return;
    const hadFocus = editor.element.contains(document.activeElement);
    this.#editor = null;
    this.#transcript.removeEditor();
    if (hadFocus) this.#transcript.focusLineAt(editor.line.start);
  }

  #editDoubtful() {
    const found = this.#lines.flatMap((line) =>
      line.words.filter(isDoubtful).map((word) => ({ line, word })),
    );
    const { line, word } = found.find(({ word }) => word.start > this.#reviewedTo) ?? found[0];
    this.#reviewedTo = word.start;
    this.#edit(line, word);
  }

  #askToRestore() {
    if (!confirm(RESTORE)) return;
    this.#findButton.focus(); // This button is about to go.
    this.#notices.attempt("restore", () => this.#stored.change({ restore: true }));
  }

  #showFind(isOpen) {
    this.#findButton.ariaExpanded = String(isOpen);
    this.#find.isOpen = isOpen;
  }
}

function overlapping(lines, { start, end }) {
  return lines.filter((each) => each.start < end && start < each.end);
}

/** As a line, the words whose middle is in the period of `line`, which is how an edit selects. */
function excerpt(lines, line) {
  const isInside = ({ start, end }) =>
    line.start <= (start + end) / 2 && (start + end) / 2 <= line.end;
  // A translation has no word times, so its lines are taken whole.
  const partsOf = (each) => (each.words.length ? each.words : [{ ...each, text: each.rest }]);
  const touched = lines.filter((each) => partsOf(each).some(isInside));
  const parts = touched.flatMap(partsOf).filter(isInside);
  const text = parts.reduce((all, part) => all + part.text, "").trim();
  if (touched.length === 1 && touched[0].text === text) return touched[0];
  const { speaker } = touched[0] ?? line;
  return {
    start: Math.min(line.start, ...parts.map(({ start }) => start)),
    end: Math.max(line.end, ...parts.map(({ end }) => end)),
    speaker,
    hasOtherSpeakers: touched.some((each) => each.speaker !== speaker),
    text,
    words: touched.flatMap(({ words }) => words).filter(isInside),
  };
}
