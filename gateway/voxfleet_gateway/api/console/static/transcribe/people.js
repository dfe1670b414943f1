// Remembered people: their list, and the offer to add one. Nobody is remembered without a click.

import { forget, people, refreshPeople, remember } from "../api/speakers.js";
import { button, card, singleClick } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatDate } from "../ui/format.js";
import { Notices } from "../ui/notices.js";

const NOBODY = "Nobody yet. Name someone in a transcript, and the server can remember their voice.";

export function peopleCard() {
  const notices = new Notices();
  const note = h("p.note", {}, NOBODY);
  const list = h("ul.voices");
  const element = card("Remembered people", note, list, notices.element);

  function item({ id, name, created_at }) {
    const onclick = singleClick(() => {
      if (!confirm(`Delete the voiceprint of “${name}”? Transcripts keep the name.`)) return;
      element.focus(); // The button is about to go.
      notices.attempt("forget", () => forget(id));
    });
    const remove = button("Delete", { kind: "quiet", "aria-label": `Delete ${name}`, onclick });
    const title = `Since ${formatDate(created_at)}`;
    return h("li", {}, h("span", { dir: "auto", title }, name), remove);
  }

  element.tabIndex = -1;
  people.subscribe((all) => {
    note.hidden = all.length > 0;
    list.replaceChildren(...all.map(item));
  });
  // The header shows an outage, and the list is read again when the user comes back.
  const refresh = () => refreshPeople().catch(() => {});
  for (const type of ["focus", "hashchange"]) addEventListener(type, refresh);
  refresh();
  return element;
}

/** One row for each speaker who has just been named. */
export class RememberOffers {
  element = h("div.offers", { "aria-live": "polite", tabindex: -1 });
  #rows = new Map();
  #notices;

  constructor(notices) {
    this.#notices = notices;
  }

  clear() {
    this.#rows.clear();
    this.element.replaceChildren();
  }

  /** With no `name`, it only withdraws the earlier offer. */
  offer(job, label, name) {
    this.#rows.get(label)?.remove();
    if (!name) return;
    const accept = () =>
      this.#notices.attempt("remember", async () => {
        this.element.focus();
        yes.disabled = true;
        await remember(name, job, label).finally(() => (yes.disabled = false));
        row.replaceChildren(h("p.note", {}, `The voice of “${name}” is remembered.`));
      });
    const decline = () => {
      this.element.focus();
      row.remove();
    };
    const action = (text, kind, onclick) =>
      button(text, { kind, "aria-label": `${text} ${name}`, onclick });
    const yes = action("Remember", "small", accept);
    const question = `Remember the voice of “${name}”, to name them in other recordings?`;
    const no = action("Do not remember", "small", decline);
    const row = h("div.row", {}, h("p.note", {}, question), yes, no);
    this.#rows.set(label, row);
    this.element.append(row);
  }
}
