// A completed job's result, in each format that it can be saved in.

import { fetchResult } from "../api/jobs.js";
import { TRANSCRIPT_FORMATS, stemOf } from "../ui/downloads.js";
import { titleOf } from "./status.js";

/** Translations have no word times. */
export function timedQuery({ kind }) {
  const words = kind === "transcription" ? { "timestamp_granularities[]": "word" } : {};
  return { response_format: "verbose_json", ...words };
}

/** A list of {label, name, content}, for `downloadButtons`. */
export function exportsOf(job) {
  const content = (query) => () => fetchResult(job.id, query);
  if (job.kind === "speech") {
    const format = job.response_format;
    return [{ label: format.toUpperCase(), name: `${job.id}.${format}`, content: content({}) }];
  }
  return TRANSCRIPT_FORMATS.map(({ label, extension, format }) => ({
    label,
    name: `${stemOf(titleOf(job))}.${extension}`,
    content: content(format === "verbose_json" ? timedQuery(job) : { response_format: format }),
  }));
}
