import { submit } from "../api/jobs.js";
import { Settings, mayTranscribe } from "../transcribe/settings.js";
import { Activity } from "../ui/activity.js";
import { acceptDrops, fileChooser } from "../ui/audio-input.js";
import { badge, button, card, singleClick, workspace } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { ModelProgress } from "../ui/model-progress.js";
import { guardUnsaved } from "../ui/navigation.js";
import { JobList } from "./list.js";

const HINT = "Each file becomes a job. Once they are uploaded, you can close this page.";

export default {
  id: "jobs",
  title: "Jobs",
  summary: "Long work, which goes on without you.",
  route: "GET /v1/jobs",
  build: () => new JobsTab().element,
};

class JobsTab {
  #rejected = new RejectedUploads((file) => this.#add([file]));
  #list = new JobList(this.#rejected.element);
  #settings = new Settings();
  #activity = new Activity(null, new ModelProgress(mayTranscribe));
  /** The fields of each upload that has not ended. The first is being sent. */
  #queue = [];

  constructor() {
    const add = (...files) => this.#add(files);
    const starter = card(
      "New jobs",
      this.#settings.elements,
      fileChooser("Choose files", add, { multiple: true, kind: "primary" }),
      h("p.note", {}, HINT),
      this.#activity.element,
    );
    this.element = workspace(this.#list.element, starter);
    acceptDrops(this.element, add, this.#activity.notices);
    guardUnsaved(() => (this.#queue.length ? ["the uploads to Jobs"] : []));
  }

  #add(files) {
    const wasIdle = !this.#queue.length;
    if (wasIdle) this.#queue = []; // A cancelled upload may still be ending, with the old list.
    this.#queue.push(...files.map((file) => ({ ...this.#settings.fields(), file })));
    if (wasIdle) this.#activity.run("Uploading", (signal) => this.#send(signal));
  }

  /** A file that is refused does not stop the others. */
  async #send(signal) {
    const queue = this.#queue;
    signal.addEventListener("abort", () => queue.splice(0));
    for (; queue.length && !signal.aborted; queue.shift()) {
      const onProgress = (sent) => this.#activity.progress(sent, `${queue.length} left`);
      try {
        await submit(queue[0], signal, onProgress);
        this.#list.showNewest();
      } catch (error) {
        if (!signal.aborted) this.#rejected.add(queue[0].file, error);
      }
    }
  }
}

/** A row for each file that did not become a job. The server knows nothing of them. */
export class RejectedUploads {
  #list = h("ul.jobs", { "aria-label": "Files that are not jobs", "aria-live": "polite" });
  #clear = button("Dismiss all", { kind: "quiet", onclick: () => this.#list.replaceChildren() });
  element = h("div.rejected", {}, this.#list, this.#clear);
  #onRetry;

  constructor(onRetry) {
    this.#onRetry = onRetry;
  }

  add(file, { message, detail }) {
    const action = (label, kind, then) => {
      const onclick = singleClick(() => {
        row.remove();
        then?.(file);
      });
      return button(label, { kind, "aria-label": `${label} ${file.name}`, onclick });
    };
    const row = h(
      "li.job",
      {},
      h("div.subject", {}, h("span.title", { dir: "auto", title: file.name }, file.name)),
      h("div.job-status", {}, badge("not accepted", "bad")),
      h("div.actions", {}, action("Retry", "small", this.#onRetry), action("Dismiss", "quiet")),
      h("p.remark", { "data-tone": "bad", title: detail }, message),
    );
    this.#list.prepend(row);
  }
}
