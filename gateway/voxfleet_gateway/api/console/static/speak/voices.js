// The card of cloned voices.

import { catalog, refreshVoices } from "../api/catalog.js";
import { deleteConsent, deleteVoice } from "../api/voices.js";
import { Activity } from "../ui/activity.js";
import { button, card } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { Notices } from "../ui/notices.js";
import { isCloned } from "../ui/pickers.js";
import { askForVoice } from "./cloning.js";

const CAN_CLONE = "A few seconds of someone's speech, and their consent, make a new voice.";
const CANNOT_CLONE = "No model here can clone a voice. Whoever runs the server can add CosyVoice2.";
const OWN_CONSENT = "The recording of its speaker's consent can be deleted with it.";
const SHARED_CONSENT = "Its speaker's consent stays, because another voice needs it.";

/** `use(model, voice)` is called with the ids of a voice that was just made. */
export function voicesCard(use) {
  const notices = new Notices();
  const note = h("p.note");
  const list = h("ul.voices");
  const cloner = () => catalog.value.models.find((model) => model.clones_voices)?.id;
  const onclick = () => {
    notices.clear();
    askForVoice((voice) => use(cloner(), voice.id), notices);
  };
  const clone = button("Clone a voice", { symbol: "plus", disabled: true, onclick });
  catalog.subscribe(({ voices }) => {
    clone.disabled = !cloner();
    note.textContent = cloner() ? CAN_CLONE : CANNOT_CLONE;
    list.replaceChildren(...voices.filter(isCloned).map(item));
  });
  return card("Your voices", note, list, notices.element, clone);
}

function item(voice) {
  const attributes = { kind: "quiet", "aria-label": `Delete ${voice.name}` };
  const remove = button("Delete", { ...attributes, onclick: () => askToDelete(voice) });
  return h("li", {}, h("span", { dir: "auto" }, voice.name), remove);
}

/** The dialog stays after a failure, since a consent whose voice has gone is listed nowhere. */
function askToDelete({ id, name, consent }) {
  const isShared = catalog.value.voices.some((each) => each.consent === consent && each.id !== id);
  const activity = new Activity();
  const remove = (withConsent) => () =>
    activity.run("Deleting", async (signal) => {
      await deleteVoice(id);
      signal.throwIfAborted();
      if (withConsent) await deleteConsent(consent);
      await refreshVoices();
      dialog.close();
    });
  const actions = h(
    "div.row",
    {},
    button("Close", { autofocus: true, onclick: () => dialog.close() }),
    button("Delete voice", { onclick: remove(false) }),
    !isShared && button("Delete voice and consent", { kind: "primary", onclick: remove(true) }),
  );
  const title = `Delete the voice “${name}”?`;
  const note = h("p", {}, isShared ? SHARED_CONSENT : OWN_CONSENT);
  const form = h("form.stack", {}, h("h2", {}, title), note, activity.element, actions);
  const dialog = h("dialog.card", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
