// The dialog that makes a voice: a name, the speaker's recorded consent, and a sample.

import { tryRefreshVoices } from "../api/catalog.js";
import { createVoice } from "../api/voices.js";
import { Activity } from "../ui/activity.js";
import { acceptDrops, fileChooser, firstRecording, recorder } from "../ui/audio-input.js";
import { button, field } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { confirmDiscard, guardUnsaved } from "../ui/navigation.js";
import { Player } from "../ui/player.js";

const CONSENT =
  "The speaker says: “This is my own voice, and I agree to a synthetic copy of it being made.”";
const SAMPLE = "From 1 to 30 seconds of the same speaker, alone and in a quiet room.";

/** `outerNotices` outlive the dialog, because rolling back a cancelled voice may too. */
export function askForVoice(onCreated, outerNotices) {
  const closing = new AbortController();
  const create = button("Create voice", { kind: "primary", type: "submit" });
  const activity = new Activity((isBusy) => (create.disabled = isBusy));
  const name = h("input", { type: "text", required: true, maxlength: 200, autofocus: true });
  const consent = new RecordingField("Consent", CONSENT, activity.notices, closing.signal);
  const sample = new RecordingField("Sample", SAMPLE, activity.notices, closing.signal);
  const unsavedItems = () => [...consent.unsavedItems(), ...sample.unsavedItems()];

  function onsubmit(event) {
    event.preventDefault();
    for (const step of [consent, sample]) step.stopRecording();
    activity.run("Making the voice", async (signal) => {
      const parts = {
        name: name.value,
        recording: consent.requireFile(),
        sample: sample.requireFile(),
      };
      const settled = new AbortController();
      guardUnsaved(() => ["the voice that is being made or undone"], settled.signal);
      const onCleanupError = (error) =>
        (dialog.open ? activity.notices : outerNotices).error(error);
      const voice = await createVoice(parts, signal, onCleanupError).finally(() => settled.abort());
      dialog.close();
      await tryRefreshVoices();
      onCreated(voice);
    });
  }

  function oncancel(event) {
    // A file chooser that is dismissed fires this too.
    if (event.target === dialog && !confirmDiscard(unsavedItems())) event.preventDefault();
  }

  function onclose() {
    activity.cancel();
    closing.abort();
    dialog.remove();
  }

  const close = button("Close", {
    onclick: () => confirmDiscard(unsavedItems()) && dialog.close(),
  });
  const actions = h("div.row", {}, close, create);
  const parts = [field("Name", name), consent.element, sample.element, activity.element, actions];
  const form = h("form.stack", { onsubmit }, h("h2", {}, "Clone a voice"), parts);
  const dialog = h("dialog.card", { "aria-label": "Clone a voice", oncancel, onclose }, form);
  name.oninput = () => activity.notices.clear();
  guardUnsaved(unsavedItems, closing.signal);
  document.body.append(dialog);
  dialog.showModal();
}

/** One recording to give, with a player to check it. */
class RecordingField {
  #file = null;
  #isRecorded = false;
  #player = new Player();
  #recorder;
  #notices;
  #noun;

  constructor(title, guidance, notices, closing) {
    const choose = (...files) => {
      this.stopRecording(); // Otherwise the recording would replace the file when it ended.
      this.#setFile(firstRecording(files), false);
    };
    this.#noun = title.toLowerCase();
    this.#notices = notices;
    this.#recorder = recorder((file) => this.#setFile(file, true), notices);
    const inputs = h("div.row", {}, fileChooser("Choose a file", choose), this.#recorder.element);
    const parts = [h("p.note", {}, guidance), inputs, this.#player.element];
    this.#player.element.hidden = true;
    this.element = h("fieldset", {}, h("legend", {}, title), parts);
    acceptDrops(this.element, choose, notices);
    closing.addEventListener("abort", () => {
      this.stopRecording();
      this.#player.unload();
    });
  }

  /** A recording that is still in progress becomes the field's file. */
  stopRecording() {
    this.#recorder.turnOff();
  }

  requireFile() {
    if (!this.#file) throw new Error(`Record the ${this.#noun}, or choose a file.`);
    return this.#file;
  }

  unsavedItems() {
    return this.#isRecorded || this.#recorder.isOn ? [`the recorded ${this.#noun}`] : [];
  }

  #setFile(file, isRecorded) {
    [this.#file, this.#isRecorded] = [file, isRecorded];
    this.#notices.clear();
    this.#player.loadFile(file);
    this.#player.element.hidden = false;
  }
}
