import { cancelJob, fetchRecording, followJob, submit } from "../api/jobs.js";
import { lateCancelWarning, progressOf, titleOf } from "../jobs/details.js";
import { Activity } from "../ui/activity.js";
import { acceptDrops, fileChooser, firstRecording, recorder } from "../ui/audio-input.js";
import { button, card, emptyState, field, singleClick, workspace } from "../ui/controls.js";
import { h, saveFile } from "../ui/dom.js";
import { ModelProgress } from "../ui/model-progress.js";
import { confirmDiscard, currentRoute, guardUnsaved } from "../ui/navigation.js";
import { peopleCard } from "./people.js";
import { loadJobTranscript, resultView, streamTranscript } from "./results.js";
import { Settings, mayTranscribe } from "./settings.js";
import { TranscriptViewer } from "./viewer.js";

/** The ways to run, each with the seconds from which a recording becomes a job. */
const MODES = [
  ["Live, or as a job from 10 minutes", 10 * 60],
  ["Live, with text as it is transcribed", Infinity],
  ["As a job", 0],
];
/** A guess at a length that the browser cannot tell: 128 kbit/s. */
const BYTES_PER_SECOND = 16_000;
const JOB_HINT = "This is a job. It goes on if you leave, and the Jobs tab keeps it.";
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
  /** The files of the jobs that began here, by id. */
  #recordings = new Map();
  #fromMicrophone = new WeakSet();
  #isFileUnsaved = false;
  /** Whether a live transcript, or a part of one, is on screen and has not been downloaded. */
  #isTextUnsaved = false;
  #activity = new Activity(() => this.#showActions(), new ModelProgress(mayTranscribe));
  #recorder = recorder(
    (file) => this.#keep(file),
    this.#activity.notices,
    () => confirmDiscard(this.#unsavedItems()),
  );
  #save = button("Save recording", { symbol: "download", onclick: () => this.#saveRecording() });
  #viewer = new TranscriptViewer(this.#activity.notices);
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
      this.#viewer.playback,
      this.#activity.element,
      this.#empty,
      this.#viewer.tools,
      this.#viewer.text,
    );
    const settings = card(
      "Settings",
      this.#settings.elements,
      field("Run", this.#mode),
      this.#again,
    );
    settings.onchange = () => this.#showMode();
    this.element = workspace(stage, this.#resultCard, settings, peopleCard());
    this.#resultCard.hidden = this.#viewer.playback.hidden = this.#viewer.text.hidden = true;
    this.#showActions();
    acceptDrops(this.element, open, this.#activity.notices);
    guardUnsaved(() => this.#unsavedItems(this.#recorder.isOn || this.#isFileUnsaved));
    addEventListener("hashchange", () => this.#followAddress());
    this.#followAddress();
  }

  #showMode() {
    const { needsJob } = this.#settings;
    if (needsJob === this.#mode.disabled) return;
    this.#mode.disabled = needsJob;
    this.#mode.selectedIndex = needsJob ? MODES.length - 1 : 0;
  }

  #followAddress() {
    const { tab, item } = currentRoute();
    if (tab !== "transcribe" || !item || item === this.#jobId) return;
    // Record has already asked about what is on screen.
    if (!this.#recorder.isOn && !confirmDiscard(this.#unsavedItems()))
      return this.#setJob(this.#jobId);
    this.#load(this.#recordings.get(item), item);
    this.#clear();
    this.#follow(item);
  }

  /** What would be lost if something else were put on screen. */
  #unsavedItems(isRecordingUnsaved = this.#isFileUnsaved) {
    const isInProgress = this.#activity.isBusy && !this.#jobId;
    return [
      isRecordingUnsaved && "the unsaved recording",
      isInProgress && "the transcription under way",
      !isInProgress && this.#isTextUnsaved && "the unsaved transcript",
      ...this.#viewer.unsavedItems,
    ].filter(Boolean);
  }

  /** Not while recording, since Stop would replace it unasked. */
  #mayStart(unsavedItems) {
    if (this.#recorder.isOn) this.#activity.notices.warn({ message: STILL_RECORDING });
    return !this.#recorder.isOn && confirmDiscard(unsavedItems);
  }

  #open(files) {
    if (!this.#mayStart(this.#unsavedItems())) return;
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
    if (this.#mayStart(this.#unsavedItems(false))) this.#run();
  }

  #showActions() {
    this.#again.disabled = !this.#file || this.#activity.isBusy;
    this.#save.hidden = !this.#fromMicrophone.has(this.#file);
  }

  #load(file, name) {
    this.#isFileUnsaved = false;
    this.#file = file;
    this.#length = this.#viewer.load(file);
    this.#name.textContent = name;
    this.#empty.hidden = true;
    this.#viewer.playback.hidden = this.#viewer.text.hidden = false;
  }

  #clear() {
    this.#isTextUnsaved = false;
    this.#viewer.clear();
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
    const outcome = await streamTranscript(fields, signal, ({ delta, progress }) => {
      this.#isTextUnsaved = true;
      this.#viewer.addPartial(delta);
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
    // The reply may then wait for a model's download.
    const onProgress = (sent) =>
      sent < 1 ? this.#activity.progress(sent, "Uploading") : this.#activity.progress(null);
    const job = await submit(fields, signal, onProgress);
    this.#recordings.set(job.id, fields.file);
    this.#follow(job.id);
  }

  /** Opening something else leaves the job running. Only Cancel cancels it. */
  #follow(id) {
    const work = async (signal) => {
      const job = await followJob(id, signal, (update) => this.#showProgress(update));
      this.#name.textContent = titleOf(job);
      this.#clear();
      this.#finish(await loadJobTranscript(job, signal));
      if (job.keep_audio && !this.#file) this.#fetchRecording(job, signal);
    };
    // The work goes on to show how the job ended, which may be with its result.
    const cancel = async () => {
      const job = await cancelJob(id);
      if (job.status !== "cancelled" && this.#jobId === id) {
        this.#activity.notices.warn(lateCancelWarning(job));
      }
    };
    this.#setJob(id);
    this.#activity.run("Transcribing", work, cancel);
  }

  /** The transcript can be read and corrected meanwhile. */
  async #fetchRecording(job, signal) {
    this.#viewer.isFetchingRecording = true;
    try {
      const file = await fetchRecording(job, signal);
      signal.throwIfAborted();
      this.#load(file, titleOf(job));
      this.#showActions();
    } catch (error) {
      if (signal.aborted) return;
      this.#viewer.isFetchingRecording = false;
      this.#activity.notices.error(error);
    }
  }

  #showProgress(job) {
    if (!job) return this.#activity.progress(null, "Waiting for the server");
    this.#name.textContent = titleOf(job);
    this.#activity.progress(job.progress || null, progressOf(job));
    if (!this.#viewer.text.hasChildNodes()) this.#viewer.addPartial(JOB_HINT);
  }

  /** It goes in the address, so that a reload comes back to it. */
  #setJob(id) {
    this.#jobId = id;
    const address = id ? `#transcribe/${id}` : "#transcribe";
    if (["", "transcribe"].includes(currentRoute().tab)) history.replaceState(null, "", address);
  }

  #finish(outcome) {
    const { notices } = this.#activity;
    this.#viewer.show(outcome);
    outcome.result.warnings?.forEach((warning) => notices.warn(warning));
    this.#result.replaceChildren(...resultView(outcome, notices));
    this.#resultCard.hidden = false;
  }
}
