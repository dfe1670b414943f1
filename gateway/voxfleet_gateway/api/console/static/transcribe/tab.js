import { cancelJob, followJob, submit } from "../api/jobs.js";
import { progressOf, titleOf, tooLate } from "../jobs/status.js";
import { Activity } from "../ui/activity.js";
import { acceptDrops, fileChooser, firstRecording, recorder } from "../ui/audio-input.js";
import { button, card, emptyState, field, singleClick, workspace } from "../ui/controls.js";
import { h, saveFile } from "../ui/dom.js";
import { place } from "../ui/tabs.js";
import { guardUnsaved, mayDiscard } from "../ui/unsaved.js";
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
const STILL_RECORDING = "Stop the recording first.";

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
  #fromMicrophone = new WeakSet();
  #isFileUnsaved = false;
  /** Whether a live transcript, or a part of one, is on show and has not been downloaded. */
  #isTextUnsaved = false;
  #activity = new Activity(() => this.#showActions());
  #recorder = recorder(
    (file) => this.#keep(file),
    this.#activity.notices,
    () => mayDiscard(this.#atRisk()),
  );
  #save = button("Save recording", { symbol: "download", onclick: () => this.#saveRecording() });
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
  #again = button("Transcribe again", { onclick: singleClick(() => this.#runAgain()) });
  #result = h("div.stack");
  #resultCard = card("Result", this.#result);

  constructor() {
    const open = (...files) => this.#open(files);
    const inputs = [this.#save, ...fileChooser("Choose a file", open), this.#recorder.element];
    const stage = h(
      "div.card.stage",
      {},
      h("div.toolbar", {}, this.#name, h("div.row", {}, inputs)),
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
    this.#showActions();
    acceptDrops(this.element, open, this.#activity.notices);
    guardUnsaved(() => this.#atRisk(this.#recorder.isOn || this.#isFileUnsaved));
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
    // Record has already asked about what is on show.
    if (!this.#recorder.isOn && !mayDiscard(this.#atRisk())) return this.#setJob(this.#jobId);
    this.#load(this.#recordings.get(item), item);
    this.#clear();
    this.#follow(item);
  }

  /** What would be lost if something else were put on show. */
  #atRisk(isRecordingUnsaved = this.#isFileUnsaved) {
    const isUnderWay = this.#activity.isBusy && !this.#jobId;
    return [
      isRecordingUnsaved && "the unsaved recording",
      isUnderWay && "the transcription under way",
      !isUnderWay && this.#isTextUnsaved && "the unsaved transcript",
    ].filter(Boolean);
  }

  /** Not while recording, since Stop would replace it unasked. */
  #mayStart(atRisk) {
    if (this.#recorder.isOn) this.#activity.notices.warn({ message: STILL_RECORDING });
    return !this.#recorder.isOn && mayDiscard(atRisk);
  }

  #open(files) {
    if (!this.#mayStart(this.#atRisk())) return;
    const file = firstRecording(files);
    const message = `Only “${file.name}” was taken. The Jobs tab takes several files.`;
    this.#load(file, file.name);
    this.#run();
    if (files.length > 1) this.#activity.notices.warn({ message });
  }

  #keep(recording) {
    this.#load(recording, recording.name);
    this.#fromMicrophone.add(recording);
    this.#isFileUnsaved = true;
    this.#run();
  }

  #saveRecording() {
    saveFile(this.#file, this.#file.name);
    this.#isFileUnsaved = false;
  }

  #runAgain() {
    if (this.#mayStart(this.#atRisk(false))) this.#run();
  }

  #showActions() {
    this.#again.disabled = !this.#file || this.#activity.isBusy;
    this.#save.hidden = !this.#fromMicrophone.has(this.#file);
  }

  #load(file, name) {
    this.#isFileUnsaved = false;
    this.#file = file;
    this.#length = this.#reader.load(file);
    this.#name.textContent = name;
    this.#empty.hidden = true;
    this.#reader.deck.hidden = this.#reader.text.hidden = false;
  }

  #clear() {
    this.#isTextUnsaved = false;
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
      this.#isTextUnsaved = true;
      this.#reader.addDraft(delta);
      this.#activity.progress(progress);
    });
    const noteSaved = (file) => async () => {
      const content = await file.content();
      this.#isTextUnsaved = false;
      return content;
    };
    const files = outcome.files.map((file) => ({ ...file, content: noteSaved(file) }));
    this.#isTextUnsaved = outcome.result.segments.length > 0;
    this.#finish({ ...outcome, files });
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
    // The work goes on to show how the job ended, which may be with its result.
    const cancel = async () => {
      const job = await cancelJob(id);
      if (job.status !== "cancelled" && this.#jobId === id) {
        this.#activity.notices.warn(tooLate(job));
      }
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
