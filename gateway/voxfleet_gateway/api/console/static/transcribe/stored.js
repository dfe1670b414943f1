import { changeJob, fetchJobRevision, fetchResultRevision } from "../api/jobs.js";
import { timedQuery } from "../jobs/details.js";

export const CONFLICT = "precondition_failed";

/**
 * A completed job's transcript as this page last read it. Reading it again fires "change", and
 * failing to do so after a change was saved fires "stale".
 */
export class StoredTranscript extends EventTarget {
  /** In verbose_json, with labels, which stay apart even where two share a name. */
  result;
  #etag;
  #queue = Promise.resolve();

  constructor(job) {
    super();
    this.job = job;
  }

  /** Resolves when every change that was asked for has been saved, or has failed. */
  get settled() {
    return this.#queue;
  }

  async load(signal) {
    const query = { ...timedQuery(this.job), names: false };
    const [job, result] = await Promise.all([
      fetchJobRevision(this.job.id, signal),
      fetchResultRevision(this.job.id, query, signal),
    ]);
    // Someone changed it between the two replies.
    if (job.etag !== result.etag) return this.load(signal);
    [this.job, this.result, this.#etag] = [job.value, result.value, job.etag];
    this.dispatchEvent(new Event("change"));
  }

  /**
   * Changes are sent in order, each with If-Match. If someone else's came first, the transcript is
   * read again, and this one is sent again only if `isUntouched()`. Otherwise it throws a CONFLICT.
   * Resolves to whether anything changed.
   */
  change(fields, isUntouched = () => false) {
    const saving = this.#queue.then(() => this.#send(fields, isUntouched));
    this.#queue = saving.catch(() => {});
    return saving;
  }

  /** With a null `name` the speaker has its label again. Resolves to all the names. */
  async rename(label, name) {
    let before;
    this.#queue = this.#queue.then(() => (before = this.job.speakers[label]));
    await this.change({ speakers: { [label]: name } }, () => this.job.speakers[label] === before);
    return this.job.speakers;
  }

  async #send(fields, isUntouched) {
    const before = this.#etag;
    let reply;
    try {
      reply = await changeJob(this.job.id, fields, before);
    } catch (error) {
      if (error.code !== CONFLICT) throw error;
      await this.load();
      if (this.#etag === before || !isUntouched()) throw error;
      return this.#send(fields, isUntouched);
    }
    // The tag moves only with the text on screen, or an edit could be based on stale words.
    if (fields.speakers) [this.job, this.#etag] = [reply.value, reply.etag];
    else await this.load().catch(() => this.dispatchEvent(new Event("stale")));
    return reply.etag !== before;
  }
}
