import { submit } from "../api/jobs.js";
import { Settings } from "../transcribe/settings.js";
import { Activity } from "../ui/activity.js";
import { acceptDrops, fileChooser } from "../ui/audio-input.js";
import { card, workspace } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { guardUnsaved } from "../ui/unsaved.js";
import { JobList } from "./list.js";
import { Refusals } from "./refusals.js";

const PROMISE = "Each file becomes a job. Once they are uploaded, you can close this page.";

export default {
  id: "jobs",
  title: "Jobs",
  summary: "Long work, which goes on without you.",
  route: "GET /v1/jobs",
  build: () => new JobsTab().element,
};

class JobsTab {
  #refusals = new Refusals((file) => this.#add([file]));
  #list = new JobList(this.#refusals.element);
  #settings = new Settings();
  #activity = new Activity();
  /** The fields of each upload that has not ended. The first is being sent. */
  #waiting = [];

  constructor() {
    const add = (...files) => this.#add(files);
    const starter = card(
      "New jobs",
      this.#settings.elements,
      fileChooser("Choose files", add, { multiple: true, kind: "primary" }),
      h("p.note", {}, PROMISE),
      this.#activity.element,
    );
    this.element = workspace(this.#list.element, starter);
    acceptDrops(this.element, add, this.#activity.notices);
    guardUnsaved(() => (this.#waiting.length ? ["the uploads to Jobs"] : []));
  }

  #add(files) {
    const wasIdle = !this.#waiting.length;
    if (wasIdle) this.#waiting = []; // A cancelled upload may still be ending, with the old list.
    this.#waiting.push(...files.map((file) => ({ ...this.#settings.fields(), file })));
    if (wasIdle) this.#activity.run("Uploading", (signal) => this.#send(signal));
  }

  /** A file that is refused does not stop the others. */
  async #send(signal) {
    const waiting = this.#waiting;
    signal.addEventListener("abort", () => waiting.splice(0));
    for (; waiting.length && !signal.aborted; waiting.shift()) {
      const onProgress = (sent) => this.#activity.progress(sent, `${waiting.length} left`);
      try {
        await submit(waiting[0], signal, onProgress);
        this.#list.showNewest();
      } catch (error) {
        if (!signal.aborted) this.#refusals.add(waiting[0].file, error);
      }
    }
  }
}
