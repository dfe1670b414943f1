// Gets a transcript by streaming or from a job. Both resolve to an outcome: `result`
// (verbose_json), `files` (to download), and either `tookMs` or the job's `stored` transcript.

import { blob, events, postForm, postJson, request } from "../api/http.js";
import { toError } from "../api/messages.js";
import { exportsOf } from "../jobs/details.js";
import { TRANSCRIPT_FORMATS, downloadButtons, facts, stemOf } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatClock, formatElapsed, languageName } from "../ui/format.js";
import { StoredTranscript } from "./stored.js";
import { isDoubtful } from "./transcript.js";

const NOT_STORED = "To correct a transcript, run it as a job.";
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
  return { result, files, tookMs: performance.now() - started };
}

/** The job must have ended. */
export async function loadJobTranscript(job, signal) {
  if (job.kind === "speech") throw new Error("This job made speech. The Jobs tab has it.");
  if (job.status === "cancelled") throw new Error("The job was cancelled.");
  if (job.error) throw toError(job.error);
  const stored = new StoredTranscript(job);
  await stored.load(signal);
  const files = exportsOf(job).map((file) => ({
    ...file,
    content: () => stored.settled.then(file.content),
  }));
  return { result: stored.result, files, stored };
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
  // The server cuts the cues and paragraphs, so that they are the API's own.
  const lines = toLines(result).map(({ speaker, words }) => ({
    speaker,
    words: words.map(({ text, start, end }) => ({ text, start, end })),
  }));
  const body = postJson({ response_format: format, duration: result.duration, lines });
  return blob("console/subtitles", body);
}

/**
 * A reply in verbose_json as lines: {start, end, speaker, text, words, rest}. Each word is
 * {text, start, end, probability}, with the space before it. `rest` is any text without word times.
 */
export function toLines({ segments, words = [] }) {
  const remaining = words.toReversed();
  return segments.map(({ start, end, speaker, text }) => {
    const line = { start, end, speaker, text: text.trim(), words: [] };
    // Words come without their spaces, which some scripts lack; the segment's text has them.
    while (remaining.length && text.trimStart().startsWith(remaining.at(-1).word)) {
      const { word, start, end, probability } = remaining.pop();
      const stop = text.indexOf(word) + word.length;
      line.words.push({ text: text.slice(0, stop), start, end, probability });
      text = text.slice(stop);
    }
    return { ...line, rest: text };
  });
}

/** The card beside a finished transcript: its statistics and its downloads. */
export function resultView({ result, tookMs, files, stored }, notices) {
  const buttons = downloadButtons(files, notices, { symbol: "download" });
  const figures = h("div");
  const show = (latest) =>
    figures.replaceChildren(facts(statistics(latest, tookMs).filter(Boolean)));
  show(result);
  stored?.addEventListener("change", () => show(stored.result));
  return [figures, h("div.halves", {}, buttons), ...(stored ? [] : [h("p.note", {}, NOT_STORED)])];
}

function statistics({ languages, words, duration }, tookMs) {
  const doubtful = words?.filter(isDoubtful).length;
  return [
    ["Language", languages.map(({ code }) => languageName(code)).join(", ") || "–"],
    ["Length", formatClock(duration)],
    words && ["Words", words.length.toLocaleString("en")],
    doubtful && ["Doubtful", doubtful.toLocaleString("en")],
    tookMs && [
      "Took",
      `${formatElapsed(tookMs)}, ${((1000 * duration) / tookMs).toFixed(1)}× real time`,
    ],
  ];
}
