import { Activity } from "../ui/activity.js";
import { acceptDrops, audioInput } from "../ui/audio-input.js";
import { button, card, emptyState, field, workspace } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { languagePicker, modelPicker } from "../ui/pickers.js";
import { Player } from "../ui/player.js";
import { transcribe } from "./request.js";
import { resultView } from "./result.js";
import { Transcript } from "./transcript.js";

const TIMED = { response_format: "verbose_json", timestamp_granularities: ["word"] };

export default {
  id: "transcribe",
  title: "Transcribe",
  summary: "Audio or video in, timed words out.",
  route: "POST /v1/audio/transcriptions",
  build: () => new TranscribeTab().element,
};

class TranscribeTab {
  #file = null;
  #activity = new Activity();
  #player = new Player();
  #transcript = new Transcript(this.#player);
  #name = h("h2.title", {}, "No recording yet");
  #empty = emptyState(
    "upload",
    "Drop a recording here",
    "Any audio or video, of any length. Or record one with your microphone.",
  );
  #model = modelPicker("transcription", "whisper-1");
  #language = languagePicker(this.#model);
  #keywords = h("input", { type: "text", placeholder: "Names and terms, with commas" });
  #again = button("Transcribe again", { disabled: true, onclick: () => this.#run() });
  #result = h("div.stack");
  #resultCard = card("Result", this.#result);

  constructor() {
    const open = (file) => this.#open(file);
    const stage = h(
      "div.card.stage",
      {},
      h("div.toolbar", {}, this.#name, audioInput(open, this.#activity.notices)),
      this.#player.element,
      this.#activity.element,
      this.#empty,
      this.#transcript.element,
    );
    const settings = card(
      "Settings",
      field("Model", this.#model),
      field("Language", this.#language),
      field("Keywords", this.#keywords),
      this.#again,
    );
    this.element = workspace(stage, settings, this.#resultCard);
    this.#resultCard.hidden = true;
    this.#showFile();
    acceptDrops(this.element, open);
  }

  #open(file) {
    this.#file = file;
    this.#name.textContent = file.name;
    this.#showFile();
    this.#player.loadFile(file);
    this.#run();
  }

  #showFile() {
    this.#player.element.hidden = this.#transcript.element.hidden = !this.#file;
    this.#again.disabled = !this.#file;
    this.#empty.hidden = Boolean(this.#file);
  }

  #fields() {
    return {
      model: this.#model.value,
      language: this.#language.value,
      keywords: this.#keywords.value.split(/[,，、]/).filter((each) => each.trim()),
      file: this.#file,
    };
  }

  #run() {
    const fields = this.#fields();
    const began = performance.now();
    this.#transcript.clear();
    this.#resultCard.hidden = true;
    this.#activity.run("Transcribing", async (signal) => {
      const result = await transcribe({ ...fields, ...TIMED }, signal, ({ delta, progress }) => {
        this.#transcript.addDraft(delta);
        this.#activity.progress(progress);
      });
      this.#finish(fields, result, performance.now() - began);
    });
  }

  #finish(fields, result, tookMs) {
    const subtitles = (format, save) =>
      this.#subtitles({ ...fields, response_format: format }, save);
    this.#transcript.show(result);
    result.warnings?.forEach((warning) => this.#activity.notices.warn(warning));
    this.#result.replaceChildren(
      ...resultView({ name: fields.file.name, result, tookMs, subtitles }),
    );
    this.#resultCard.hidden = false;
  }

  #subtitles(fields, save) {
    this.#activity.run("Writing subtitles", async (signal) => {
      save(await transcribe(fields, signal, ({ progress }) => this.#activity.progress(progress)));
    });
  }
}
