import { catalog } from "../api/catalog.js";
import { events, postJson, request, warningsOf } from "../api/http.js";
import { StreamingAudio } from "../audio/playback.js";
import { RATE, fromBase64, levelsOf, toWav } from "../audio/pcm.js";
import { Activity } from "../ui/activity.js";
import { button, card, facts, field, workspace } from "../ui/controls.js";
import { h, saveFile } from "../ui/dom.js";
import { formatElapsed } from "../ui/format.js";
import { ModelProgress } from "../ui/model-progress.js";
import { choose, lacksVoices, modelPicker, voicePicker } from "../ui/pickers.js";
import { Player } from "../ui/player.js";
import { Editor } from "./editor.js";
import { voicesCard } from "./voices.js";

const EXAMPLE =
  "Good morning! Your order of $12.50 ships on March 3rd, and should reach you by 9:30 am. " +
  "[pause:500ms] Is there anything else I can do for you?";
const BEST_MODEL = "tts-1-hd";
const STREAMED = {
  response_format: "pcm",
  stream_format: "sse",
  timestamp_granularities: ["word"],
};

export default {
  id: "speak",
  title: "Speak",
  summary: "Text in, speech out, playing as it is made.",
  route: "POST /v1/audio/speech",
  build: () => new SpeakTab().element,
};

class SpeakTab {
  #activity = new Activity(null, new ModelProgress((it) => it.capabilities.includes("speech")));
  #player = new Player();
  #editor = new Editor(EXAMPLE);
  #text = this.#editor.input;
  #model = modelPicker("speech", BEST_MODEL);
  #modelNote = h("p.note", { hidden: true });
  #voice = voicePicker(this.#model);
  #blend = h("input", { type: "text", placeholder: "af_bella(2)+af_sky(1)", spellcheck: "false" });
  #blendField = field("Blend", this.#blend, "A mix to use in place of the voice.");
  #speed = h("input", { type: "number", min: 0.25, max: 4, step: 0.05, value: 1 });
  #instructions = h("input", { type: "text", placeholder: "Warm and unhurried" });
  #result = h("div.toolbar.footer", { hidden: true });

  constructor() {
    const speak = button("Speak", { symbol: "speak", kind: "primary", onclick: () => this.#run() });
    this.#text.placeholder = "Type what to say.";
    this.#text.onkeydown = ({ key, ctrlKey, metaKey }) => {
      if (key === "Enter" && (ctrlKey || metaKey)) this.#run();
    };
    const stage = h(
      "div.card.stage",
      {},
      h("div.toolbar", {}, h("h2.title", {}, "Text"), speak),
      this.#editor.element,
      this.#activity.element,
      this.#player.element,
      this.#result,
    );
    const settings = card(
      "Settings",
      field("Model", this.#model),
      this.#modelNote,
      h("div.pair", {}, field("Voice", this.#voice), field("Speed", this.#speed)),
      this.#blendField,
      field("Instructions", this.#instructions, "Not every model takes them."),
    );
    // A refusal was about the text or the settings as they were.
    this.#text.oninput = settings.oninput = () => this.#activity.notices.clear();
    this.#model.onchange = this.#blend.oninput = () => this.#showSettings();
    this.#blendField.hidden = true;
    catalog.subscribe(() => this.#showSettings());
    this.#player.addEventListener("time", () => (this.#editor.seconds = this.#player.seconds));
    const voices = voicesCard((model, voice) => this.#use(model, voice));
    this.element = workspace(stage, settings, voices);
  }

  #use(model, voice) {
    choose(this.#model, model);
    choose(this.#voice, voice);
  }

  #showSettings() {
    const { models } = catalog.value;
    this.#blendField.hidden = !models.find(({ id }) => id === this.#model.value)?.blends_voices;
    this.#voice.disabled = Boolean(this.#chosenBlend);
    const refused = models.find(lacksVoices)?.id;
    this.#modelNote.hidden = !refused;
    this.#modelNote.textContent = refused
      ? `The server could not download the voices of ${refused}, so that model is not offered.`
      : "";
  }

  get #chosenBlend() {
    return this.#blendField.hidden ? "" : this.#blend.value.trim();
  }

  /** The default's first download may be refused, and only its alias lets another model speak. */
  get #requestedModel() {
    const { models = [], aliases = {} } = catalog.value ?? {};
    const isUntried = models.find(({ id }) => id === this.#model.value)?.downloaded === false;
    return isUntried && aliases[BEST_MODEL] === this.#model.value ? BEST_MODEL : this.#model.value;
  }

  #fields() {
    return {
      model: this.#requestedModel,
      voice: this.#chosenBlend || this.#voice.value,
      input: this.#text.value,
      speed: Number(this.#speed.value || 1),
      instructions: this.#instructions.value,
    };
  }

  #run() {
    const stream = new StreamingAudio();
    this.#result.hidden = true;
    this.#editor.reset();
    this.#player.load(stream);
    this.#player.play();
    this.#activity.run("Making speech", async (signal) => {
      signal.addEventListener("abort", () => stream.pause());
      try {
        this.#finish(stream, await this.#receive(stream, signal));
      } catch (error) {
        // A voice that was typed, in a blend or in the text, has not gone: it is misspelt.
        const isTyped = this.#chosenBlend || !error.detail?.includes(`'${this.#voice.value}'`);
        throw error.code === "invalid_voice" && isTyped ? new Error(error.detail) : error;
      } finally {
        stream.complete();
      }
    });
  }

  /** Resolves to the milliseconds to the first audio, and to the last. */
  async #receive(stream, signal) {
    const started = performance.now();
    const body = postJson({ ...this.#fields(), ...STREAMED }, signal);
    const response = await request("v1/audio/speech", body);
    // The header has only each warning's code, and the last event replaces it with the message.
    const warn = (warning) => {
      this.#activity.notices.clear(warning.code);
      this.#activity.notices.warn(warning, warning.message ? undefined : warning.code);
    };
    warningsOf(response).forEach(warn);
    const levels = [];
    let firstMs;
    for await (const event of events(response, "speech.audio.done")) {
      signal.throwIfAborted(); // The editor now has the text of a later request.
      const { audio, words, warnings } = event;
      warnings?.forEach(warn);
      if (words) this.#editor.addWords(event);
      if (!audio) continue;
      firstMs ??= performance.now() - started;
      const block = fromBase64(audio);
      stream.append(block);
      levels.push(...levelsOf(block, RATE));
      this.#player.waveform.draw(levels);
    }
    return { firstMs, lastMs: performance.now() - started };
  }

  #finish(stream, { firstMs, lastMs }) {
    const onclick = () => saveFile(toWav(stream.blocks, "speech.wav"), "speech.wav");
    this.#result.replaceChildren(
      facts([
        ["First audio", formatElapsed(firstMs)],
        ["Total", formatElapsed(lastMs)],
      ]),
      button("Download WAV", { symbol: "download", onclick }),
    );
    this.#result.hidden = false;
  }
}
