// The dialog that makes a voice: a name, the speaker's recorded consent, and a sample.

import { refreshVoices } from "../api/catalog.js";
import { json, postForm, request } from "../api/http.js";
import { Activity } from "../ui/activity.js";
import { acceptDrops, audioInput } from "../ui/audio-input.js";
import { button, field } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { Player } from "../ui/player.js";

const CONSENT_LANGUAGE = "en";
const CONSENT =
  "The speaker says: “This is my own voice, and I agree to a synthetic copy of it being made.”";
const SAMPLE = "From 1 to 30 seconds of the same speaker, alone and in a quiet room.";

export function askForVoice(onMade) {
  const activity = new Activity();
  const closing = new AbortController();
  const name = h("input", { type: "text", required: true, maxlength: 200, autofocus: true });
  const consent = new Step("Consent", CONSENT, activity.notices, closing.signal);
  const sample = new Step("Sample", SAMPLE, activity.notices, closing.signal);
  const create = button("Create voice", { kind: "primary", type: "submit" });

  async function onsubmit(event) {
    event.preventDefault();
    create.disabled = true;
    await activity.run("Making the voice", async (signal) => {
      const voice = await enrol(name.value, consent.needed(), sample.needed(), signal);
      await refreshVoices();
      dialog.close();
      onMade(voice);
    });
    create.disabled = false;
  }

  function onclose() {
    activity.cancel();
    closing.abort();
    dialog.remove();
  }

  const actions = h("div.row", {}, button("Close", { onclick: () => dialog.close() }), create);
  const parts = [field("Name", name), consent.element, sample.element, activity.element, actions];
  const form = h("form.stack", { onsubmit }, h("h2", {}, "Clone a voice"), parts);
  const dialog = h("dialog.card", { "aria-label": "Clone a voice", onclose }, form);
  document.body.append(dialog);
  dialog.showModal();
}

async function enrol(name, recording, sample, signal) {
  const agreement = postForm({ name, language: CONSENT_LANGUAGE, recording }, signal);
  const { id } = await json("v1/audio/voice_consents", agreement);
  try {
    const form = postForm({ name, consent: id, audio_sample: sample }, signal);
    return await json("v1/audio/voices", form);
  } catch (error) {
    // After a refusal the consent is of no use. After Cancel, the voice may yet have been made.
    if (!signal.aborted) await request(`v1/audio/voice_consents/${id}`, { method: "DELETE" });
    throw error;
  }
}

/** One recording to give, with a player to check it. */
class Step {
  #file = null;
  #player = new Player();
  #title;

  constructor(title, guidance, notices, closing) {
    const take = (file) => this.#take(file);
    const parts = [h("p.note", {}, guidance), audioInput(take, notices, closing)];
    this.#title = title;
    this.#player.element.hidden = true;
    this.element = h("fieldset", {}, h("legend", {}, title), parts, this.#player.element);
    acceptDrops(this.element, take);
    closing.addEventListener("abort", () => this.#player.unload());
  }

  needed() {
    if (!this.#file) throw new Error(`Record the ${this.#title.toLowerCase()}, or choose a file.`);
    return this.#file;
  }

  #take(file) {
    this.#file = file;
    this.#player.loadFile(file);
    this.#player.element.hidden = false;
  }
}
