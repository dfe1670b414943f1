import { checkbox, field } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { languagePicker, modelPicker } from "../ui/pickers.js";

const SPEAKER_COUNTS = [2, 3, 4, 5, 6, 7, 8, 9, 10];
/** Each choice, with the fields that it sends. */
const SPEAKERS = new Map([
  ["No labels", {}],
  ["Detect", { diarize: true }],
  ...SPEAKER_COUNTS.map((count) => [`${count} people`, { num_speakers: count }]),
  ["By channel", { channels: "separate" }],
]);
const REDACTIONS = {
  card: "Card numbers",
  phone: "Phone numbers",
  email: "Email addresses",
  number: "All numbers",
};
const NOT_KEPT = "A redacted job cannot keep its audio.";

/** Besides the chosen model, a transcription may need a fallback and the speaker models. */
export function mayTranscribe({ capabilities }) {
  const isOther = capabilities.includes("speech") || capabilities.includes("chat");
  return capabilities.includes("transcription") || !isOther;
}

/** How to transcribe, whether live or as a job. */
export class Settings {
  #model = modelPicker("transcription", "whisper-1");
  #language = languagePicker(this.#model);
  #keywords = h("input", { type: "text", placeholder: "Names and terms, with commas" });
  #speakers = h(
    "select",
    {},
    [...SPEAKERS.keys()].map((name) => h("option", {}, name)),
  );
  #identify = h("input");
  #keepAudio = h("input");
  #notKept = h("small", { "aria-live": "polite" });
  #redactions = Object.keys(REDACTIONS).map((value) => h("input", { value }));
  elements = [
    field("Model", this.#model),
    h("div.halves", {}, field("Language", this.#language), field("Speakers", this.#speakers)),
    field("Keywords", this.#keywords),
    h(
      "fieldset.checks",
      {},
      h("legend", {}, "Redact"),
      h(
        "div.halves",
        {},
        this.#redactions.map((input) => checkbox(REDACTIONS[input.value], input)),
      ),
    ),
    h(
      "div",
      {},
      checkbox("Identify remembered people", this.#identify),
      checkbox("Keep the audio with the job", this.#keepAudio),
      this.#notKept,
    ),
  ];

  constructor() {
    for (const control of [this.#speakers, ...this.#redactions]) {
      control.addEventListener("change", () => this.#showExclusions());
    }
  }

  /** Speakers need a job too: it labels from the whole recording, and stores their names. */
  get needsJob() {
    return this.#speakers.selectedIndex > 0 || this.#identify.checked || this.#keepAudio.checked;
  }

  /** The server would refuse these combinations. */
  #showExclusions() {
    this.#identify.disabled = "channels" in SPEAKERS.get(this.#speakers.value);
    this.#identify.checked &&= !this.#identify.disabled;
    this.#keepAudio.disabled = this.#redacted.length > 0;
    this.#keepAudio.checked &&= !this.#keepAudio.disabled;
    this.#notKept.textContent = this.#keepAudio.disabled ? NOT_KEPT : "";
  }

  get #redacted() {
    return this.#redactions.filter(({ checked }) => checked).map(({ value }) => value);
  }

  fields() {
    return {
      model: this.#model.value,
      language: this.#language.value,
      keywords: this.#keywords.value.split(/[,，、]/).filter((each) => each.trim()),
      redact: this.#redacted,
      ...SPEAKERS.get(this.#speakers.value),
      ...(this.#identify.checked && { identify: true }),
      ...(this.#keepAudio.checked && { keep_audio: true }),
    };
  }
}
