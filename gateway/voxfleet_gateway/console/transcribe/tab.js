import { cancelJob, followJob, submit } from "../api/jobs.js";
import { progressOf, titleOf } from "../jobs/status.js";
import { Activity } from "../ui/activity.js";
import { acceptDrops, audioInput } from "../ui/audio-input.js";
import { button, card, emptyState, field, workspace } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { place } from "../ui/tabs.js";
import { jobOutcome, liveOutcome } from "./outcomes.js";
import { Reader } from "./reader.js";
import { resultView } from "./result.js";
import { Settings } from "./settings.js";

/** The ways to run, each with the seconds from which a recording becomes a job. */
const MODES = [
  ["Live, or as a job from 10 minutes", 10 * 60],
  ["Live, with text as it is heard", Infinity],
  ["As a job", 0],
];
/** A guess at a length that the browser cannot tell: 128 kbit/s. */
const BYTES_PER_SECOND = 16_000;
const GOES_ON = "This is a job. It goes on if you leave, and the Jobs tab keeps it.";

export default {
  id: "transcribe",
  title: "Transcribe",
  summary: "Who said what, and when, in any audio or video.",
  route: "POST /v1/audio/transcriptions",
  build: () => new TranscribeTab().element,
};

class TranscribeTab {
  #file = null;
  #length = null;
  #jobId = null;
  /** The files of the jobs that began here, by id. The server keeps none. */
  #recordings = new Map();
  #activity = new Activity();
  #reader = new Reader(this.#activity.notices);
  #name = h("h2.title", { dir: "auto" }, "No recording yet");
  #empty = emptyState(
    "upload",
    "Drop a recording here",
    "Any audio or video, of any length. Or record one with your microphone.",
  );
  #settings = new Settings();
  #mode = h(
    "select",
    {},
    MODES.map(([name, value]) => h("option", { value }, name)),
  );
  #again = button("Transcribe again", { disabled: true, onclick: () => this.#run() });
  #result = h("div.stack");
  #resultCard = card("Result", this.#result);

  constructor() {
    const open = (file, ...others) => this.#open(file, others);
    const stage = h(
      "div.card.stage",
      {},
      h("div.toolbar", {}, this.#name, audioInput(open, this.#activity.notices)),
      this.#reader.deck,
      this.#activity.element,
      this.#empty,
      this.#reader.text,
    );
    const settings = card(
      "Settings",
      this.#settings.elements,
      field("Run", this.#mode),
      this.#again,
    );
    settings.onchange = () => this.#showMode();
    this.element = workspace(stage, settings, this.#resultCard);
    this.#resultCard.hidden = this.#reader.deck.hidden = this.#reader.text.hidden = true;
    acceptDrops(this.element, open);
    addEventListener("hashchange", () => this.#followAddress());
    this.#followAddress();
  }

  /** Speakers need a job: it labels from the whole recording, and stores their names. */
  #showMode() {
    const { wantsSpeakers } = this.#settings;
    if (wantsSpeakers === this.#mode.disabled) return;
    this.#mode.disabled = wantsSpeakers;
    this.#mode.selectedIndex = wantsSpeakers ? MODES.length - 1 : 0;
  }

  #followAddress() {
    const { tab, item } = place();
    if (tab !== "transcribe" || !item || item === this.#jobId) return;
    this.#load(this.#recordings.get(item), item);
    this.#clear();
    this.#follow(item);
  }

  #open(file, others) {
    const message = "Only the first file was taken. The Jobs tab takes several.";
    this.#load(file, file.name);
    this.#run();
    if (others.length) this.#activity.notices.warn({ message });
  }

  #load(file, name) {
    this.#file = file;
    this.#length = this.#reader.load(file);
    this.#name.textContent = name;
    this.#again.disabled = !file;
    this.#empty.hidden = true;
    this.#reader.deck.hidden = this.#reader.text.hidden = false;
  }

  #clear() {
    this.#reader.clear();
    this.#resultCard.hidden = true;
  }

  #run() {
    const fields = { ...this.#settings.fields(), file: this.#file };
    const jobFrom = Number(this.#mode.value);
    this.#clear();
    this.#setJob(null);
    this.#activity.run("Transcribing", async (signal) => {
      const seconds = (await this.#length) || fields.file.size / BYTES_PER_SECOND;
      await (seconds >= jobFrom ? this.#submit(fields, signal) : this.#stream(fields, signal));
    });
  }

  async #stream(fields, signal) {
    const outcome = await liveOutcome(fields, signal, ({ delta, progress }) => {
      this.#reader.addDraft(delta);
      this.#activity.progress(progress);
    });
    this.#finish(outcome);
  }

  async #submit(fields, signal) {
    const job = await submit(fields, signal, (sent) => this.#activity.progress(sent, "Uploading"));
    this.#recordings.set(job.id, fields.file);
    this.#follow(job.id);
  }

  /** Opening something else leaves the job running. Only Cancel cancels it. */
  #follow(id) {
    const work = async (signal) => {
      const job = await followJob(id, signal, (news) => this.#showProgress(news));
      this.#name.textContent = titleOf(job);
      this.#clear();
      this.#finish(await jobOutcome(job, signal));
    };
    const cancel = async () => {
      this.#clear();
      this.#setJob(null);
      await cancelJob(id);
    };
    this.#setJob(id);
    this.#activity.run("Transcribing", work, cancel);
  }

  #showProgress(job) {
    if (!job) return this.#activity.progress(null, "Waiting for the server");
    this.#name.textContent = titleOf(job);
    this.#activity.progress(job.progress || null, progressOf(job));
    if (!this.#reader.text.hasChildNodes()) this.#reader.addDraft(GOES_ON);
  }

  /** It goes in the address, so that a reload comes back to it. */
  #setJob(id) {
    this.#jobId = id;
    const address = id ? `#transcribe/${id}` : "#transcribe";
    if (["", "transcribe"].includes(place().tab)) history.replaceState(null, "", address);
  }

  #finish(outcome) {
    const { notices } = this.#activity;
    this.#reader.show(outcome);
    outcome.result.warnings?.forEach((warning) => notices.warn(warning));
    this.#result.replaceChildren(...resultView(outcome, notices));
    this.#resultCard.hidden = false;
  }
}
