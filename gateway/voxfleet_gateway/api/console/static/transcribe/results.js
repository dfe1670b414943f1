// Gets a transcript by streaming or from a job. Both resolve to an outcome: `result`
// (verbose_json), `names` (by label), `files` (to download), and perhaps `tookMs` and
// `rename(label, name)`.

import { blob, events, postForm, postJson, request } from "../api/http.js";
import { fetchResult, nameSpeaker } from "../api/jobs.js";
import { toError } from "../api/messages.js";
import { exportsOf, timedQuery } from "../jobs/details.js";
import { TRANSCRIPT_FORMATS, downloadButtons, facts, stemOf } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatClock, formatElapsed, languageName } from "../ui/format.js";

const DONE = "transcript.text.done";
const STREAMED = {
  stream: true,
  response_format: "verbose_json",
  timestamp_granularities: ["word"],
};

/** Calls `onDelta` with each partial transcript as it arrives. */
export async function streamTranscript(fields, signal, onDelta) {
  const started = performance.now();
  const result = await stream(fields, signal, onDelta);
  const files = TRANSCRIPT_FORMATS.map(({ label, extension, format }) => ({
    label,
    name: `${stemOf(fields.file.name)}.${extension}`,
    content: () => formatResult(result, format),
  }));
  return { result, names: {}, files, tookMs: performance.now() - started };
}

/** The job must have ended. */
export async function loadJobTranscript(job, signal) {
  if (job.kind === "speech") throw new Error("This job made speech. The Jobs tab has it.");
  if (job.status === "cancelled") throw new Error("The job was cancelled.");
  if (job.error) throw toError(job.error);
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

async function formatResult(result, format) {
  if (format === "text") return `${result.text}\n`;
  if (format === "verbose_json") return JSON.stringify(result, null, 2);
  // The server cuts the cues, so that they are the API's own.
  const lines = toLines(result).map(({ speaker, words }) => ({ speaker, words }));
  const body = postJson({ response_format: format, duration: result.duration, lines });
  return blob("console/subtitles", body);
}

/**
 * A reply in verbose_json as lines: {start, end, speaker, words, rest}. Each word is
 * {text, start, end}, with the space before it. `rest` is any text that has no word times.
 */
export function toLines({ segments, words = [] }) {
  const remaining = words.toReversed();
  return segments.map(({ start, end, speaker, text }) => {
    const timed = [];
    // Words come without their spaces, which some scripts lack; the segment's text has them.
    while (remaining.length && text.trimStart().startsWith(remaining.at(-1).word)) {
      const { word, start, end } = remaining.pop();
      const stop = text.indexOf(word) + word.length;
      timed.push({ text: text.slice(0, stop), start, end });
      text = text.slice(stop);
    }
    return { start, end, speaker, words: timed, rest: text };
  });
}

/** The card beside a finished transcript: its statistics and its downloads. */
export function resultView({ result, tookMs, files }, notices) {
  const buttons = downloadButtons(files, notices, { symbol: "download" });
  return [facts(statistics(result, tookMs).filter(Boolean)), h("div.halves", {}, buttons)];
}

function statistics({ languages, words, duration }, tookMs) {
  return [
    ["Language", languages.map(({ code }) => languageName(code)).join(", ") || "–"],
    ["Length", formatClock(duration)],
    words && ["Words", words.length.toLocaleString("en")],
    tookMs && [
      "Took",
      `${formatElapsed(tookMs)}, ${((1000 * duration) / tookMs).toFixed(1)}× real time`,
    ],
  ];
}
