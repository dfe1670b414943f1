// The two ways to a transcript. Each resolves to an outcome, which has `result` (verbose_json),
// `names` (by label), `files` (to download), and perhaps `tookMs` and `rename(label, name)`.

import { blob, events, postForm, postJson, request } from "../api/http.js";
import { fetchResult, nameSpeaker } from "../api/jobs.js";
import { explained } from "../api/wording.js";
import { exportsOf, timedQuery } from "../jobs/exports.js";
import { TRANSCRIPT_FORMATS, stemOf } from "../ui/downloads.js";
import { linesOf } from "./lines.js";

const DONE = "transcript.text.done";
const STREAMED = {
  stream: true,
  response_format: "verbose_json",
  timestamp_granularities: ["word"],
};

/** Calls `onDelta` with each piece as it is heard. */
export async function liveOutcome(fields, signal, onDelta) {
  const began = performance.now();
  const result = await stream(fields, signal, onDelta);
  const files = TRANSCRIPT_FORMATS.map(({ label, extension, format }) => ({
    label,
    name: `${stemOf(fields.file.name)}.${extension}`,
    content: () => written(result, format),
  }));
  return { result, names: {}, files, tookMs: performance.now() - began };
}

/** Of a job that has ended. */
export async function jobOutcome(job, signal) {
  if (job.kind === "speech") throw new Error("This job made speech. The Jobs tab has it.");
  if (job.status === "cancelled") throw new Error("The job was cancelled.");
  if (job.error) throw explained(job.error);
  // With labels, which stay apart even where two share a name.
  const content = await fetchResult(job.id, { ...timedQuery(job), names: false }, signal);
  // One after another, so that the last name wins and a download has it.
  let saved = Promise.resolve();
  const rename = (label, name) => {
    const saving = saved.then(() => nameSpeaker(job.id, label, name));
    saved = saving.catch(() => {});
    return saving.then(({ speakers }) => speakers);
  };
  const files = exportsOf(job).map((file) => ({
    ...file,
    content: () => saved.then(file.content),
  }));
  return { result: JSON.parse(await content.text()), names: job.speakers, files, rename };
}

async function stream(fields, signal, onDelta) {
  const form = postForm({ ...fields, ...STREAMED }, signal);
  for await (const event of events(await request("v1/audio/transcriptions", form), DONE)) {
    if (event.type === DONE) return event.result;
    if (event.type === "transcript.text.delta") onDelta(event);
  }
}

async function written(result, format) {
  if (format === "text") return `${result.text}\n`;
  if (format === "verbose_json") return JSON.stringify(result, null, 2);
  // The server cuts the cues, so that they are the API's own.
  const lines = linesOf(result).map(({ speaker, words }) => ({ speaker, words }));
  const body = postJson({ response_format: format, duration: result.duration, lines });
  return blob("console/subtitles", body);
}
