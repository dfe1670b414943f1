// The card of cloned voices.

import { catalog, refreshVoices } from "../api/catalog.js";
import { request } from "../api/http.js";
import { button, card } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { Notices } from "../ui/notices.js";
import { isCloned } from "../ui/pickers.js";
import { askForVoice } from "./cloning.js";

const CAN_CLONE = "A few seconds of someone's speech, and their consent, make a new voice.";
const CANNOT_CLONE =
  "No model here can clone a voice. Add CosyVoice2 to the config, or use the gpu profile.";

/** `use(model, voice)` is called with the ids of a voice that was just made. */
export function voicesCard(use) {
  const notices = new Notices();
  const note = h("p.note");
  const list = h("ul.voices");
  const cloner = () => catalog.value.models.find((model) => model.clones)?.id;
  const onclick = () => askForVoice((voice) => use(cloner(), voice.id));
  const clone = button("Clone a voice", { symbol: "plus", disabled: true, onclick });
  catalog.watch(({ voices }) => {
    clone.disabled = !cloner();
    note.textContent = cloner() ? CAN_CLONE : CANNOT_CLONE;
    list.replaceChildren(...voices.filter(isCloned).map((voice) => item(voice, notices)));
  });
  return card("Your voices", note, list, notices.element, clone);
}

function item({ id, name }, notices) {
  async function onclick() {
    if (!confirm(`Delete the voice “${name}”?`)) return;
    notices.clear();
    try {
      await request(`v1/audio/voices/${encodeURIComponent(id)}`, { method: "DELETE" });
      await refreshVoices();
    } catch (error) {
      notices.error(error);
    }
  }
  const remove = button("Delete", { kind: "quiet", "aria-label": `Delete ${name}`, onclick });
  return h("li", {}, h("span", { dir: "auto" }, name), remove);
}
