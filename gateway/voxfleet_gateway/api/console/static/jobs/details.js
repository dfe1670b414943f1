// How a job is shown: its title, its progress and its downloads.

import { fetchResult } from "../api/jobs.js";
import { TRANSCRIPT_FORMATS, stemOf } from "../ui/controls.js";
import { formatEstimate, percent } from "../ui/format.js";

const WAITING_MESSAGES = {
  workers: "Waiting for its model",
  disk: "Waiting for room on the server",
  storage: "Waiting for the server's storage",
};

export function progressOf({ status, progress, remaining_seconds, waiting_for }) {
  if (waiting_for) return WAITING_MESSAGES[waiting_for] ?? "Waiting";
  if (status === "queued") return "Waiting its turn";
  const done = percent(progress);
  return remaining_seconds ? `${done}, about ${formatEstimate(remaining_seconds)} left` : done;
}

/** For a job that Cancel reached too late. */
export function lateCancelWarning(job) {
  return { message: `“${titleOf(job)}” had already ended, so it was not cancelled.` };
}

/** A job that is damaged, or whose file came without a name, has only its id. */
export function titleOf({ id, name }) {
  return name || id;
}

/** Translations have no word times. */
export function timedQuery({ kind }) {
  const words = kind !== "translation" ? { "timestamp_granularities[]": "word" } : {};
  return { response_format: "verbose_json", ...words };
}

/** A list of {label, name, content}, for `downloadButtons`. */
export function exportsOf(job) {
  const content = (query) => () => fetchResult(job.id, query);
  if (job.kind === "speech") {
    const format = job.response_format;
    return [format, "srt", "vtt", "json"].map((each) => ({
      label: each.toUpperCase(),
      name: `${job.id}.${each}`,
      content: content({ response_format: each }),
    }));
  }
  return TRANSCRIPT_FORMATS.map(({ label, extension, format }) => ({
    label,
    name: `${stemOf(titleOf(job))}.${extension}`,
    content: content(format === "verbose_json" ? timedQuery(job) : { response_format: format }),
  }));
}
