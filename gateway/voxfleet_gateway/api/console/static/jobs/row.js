import { cancelJob, deleteJob, isInProgress } from "../api/jobs.js";
import { toUserMessage } from "../api/messages.js";
import { badge, button, downloadButtons, singleClick } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatClock, formatDate, pluralise } from "../ui/format.js";
import { describeStart } from "../ui/model-progress.js";
import { Notices } from "../ui/notices.js";
import { exportsOf, lateCancelWarning, progressOf, titleOf } from "./details.js";

const TONES = { completed: "good", running: "good", queued: "warning", failed: "bad" };

/** One job in the list. Its controls are kept while its status holds, and so is their focus. */
export class JobRow {
  element = h("li.job");
  #status = null;
  #about = h("small");
  #note = h("small");
  #bar = h("progress", { "aria-label": "Progress" });
  /** They live in the row, so that they go when the row or its status does. */
  #notices = new Notices();
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  show(job) {
    if (job.status !== this.#status) this.#build(job);
    this.#status = job.status;
    this.#bar.value = job.progress;
    this.#about.textContent = about(job);
    this.#note.textContent = note(job);
  }

  #build(job) {
    const state = h("div.job-status", {}, badge(job.status, TONES[job.status]), this.#note);
    const files = job.status === "completed" ? exportsOf(job) : [];
    const downloads = downloadButtons(files, this.#notices, { kind: "small" });
    const remarks = [
      ...job.warnings.map((warning) => remark("warning", warning)),
      job.error && remark("bad", job.error),
    ];
    const parts = [
      h("div.subject", {}, title(job), this.#about),
      state,
      h(
        "div.actions",
        {},
        isInProgress(job) ? this.#bar : downloads,
        this.#cancelOrDeleteButton(job),
      ),
      ...remarks,
      this.#notices.element,
    ];
    this.#notices.clear();
    this.element.replaceChildren(...parts.filter(Boolean));
  }

  #cancelOrDeleteButton(job) {
    const label = isInProgress(job) ? "Cancel" : "Delete";
    const end = () => (isInProgress(job) ? this.#cancel(job.id) : deleteJob(job.id));
    const question = `Delete “${titleOf(job)}” and its result?`;
    const onclick = singleClick(async () => {
      if (job.status === "completed" && !confirm(question)) return;
      element.disabled = true;
      await this.#notices.attempt("end", end);
      element.disabled = false;
      this.#onChange();
    });
    const attributes = { kind: "quiet", "aria-label": `${label} ${titleOf(job)}`, onclick };
    const element = button(label, attributes);
    return element;
  }

  async #cancel(id) {
    const job = await cancelJob(id);
    this.show(job);
    if (job.status !== "cancelled") this.#notices.warn(lateCancelWarning(job));
  }
}

function title(job) {
  const opens = job.kind !== "speech" && (job.status === "completed" || isInProgress(job));
  const attributes = { dir: "auto", title: titleOf(job), href: opens && `#transcribe/${job.id}` };
  return h(opens ? "a.title" : "span.title", attributes, titleOf(job));
}

function about({ kind, model, duration, speakers, created_at, edited, keep_audio, redact }) {
  const count = Object.keys(speakers).length;
  const parts = [
    formatDate(created_at),
    kind !== "transcription" && kind,
    model,
    duration && formatClock(duration),
    count && pluralise(count, "speaker"),
    redact.length && "redacted",
    edited && "corrected",
    keep_audio && "audio kept",
  ];
  return parts.filter(Boolean).join(" · ");
}

function note(job) {
  if (isInProgress(job)) return describeStart(job.model) || progressOf(job);
  return job.expires_at ? `Kept until ${formatDate(job.expires_at)}` : "";
}

function remark(tone, problem) {
  return h("p.remark", { "data-tone": tone, title: problem.message }, toUserMessage(problem));
}
