// Turns the server's errors and warnings into messages for users. The server's own are for
// programmers, and name fields, settings, routes and ids.

const NO_VOICE = "That voice is no longer available. Choose another.";

/** By code. A function is given the server's message. */
const MESSAGES = {
  audio_too_long: (message) => message.replace(/ s \((.+?) hours.*/, " seconds ($1 hours)."),
  consent_not_found: "The consent was deleted before the voice could be made. Try again.",
  insufficient_storage:
    "The server's disk is full. Delete jobs that you do not need, or tell whoever runs it.",
  invalid_api_key: "The server needs a valid key. Give it one under Key, at the top.",
  invalid_voice: NO_VOICE,
  job_damaged: "This job's files on the server are damaged.",
  job_has_no_voiceprints:
    "This job has no voiceprints. Transcribe it again with Speakers on Detect.",
  job_has_no_words: "An earlier release made this speech, so it has no subtitles or word timings.",
  job_not_found: "This job has expired or was deleted.",
  markup_skipped: (message) => message ?? "Some of the markup is skipped.",
  model_not_found: "That model is no longer available. Choose another.",
  model_substituted: "That model is not available just now, so another speaks in its place.",
  precondition_failed:
    "Someone else changed this transcript first, so your change was not saved. " +
    "The page now shows theirs: check it, and try again.",
  rate_limit_exceeded: (message) =>
    `${BUSY[message.match(/\((\w+)\)\.$/)?.[1]] ?? "The server is busy"}. Try again shortly.`,
  request_timeout: "The upload stalled, and the server gave up on it. Try again.",
  service_unavailable: (message) =>
    message.includes("data_dir")
      ? "The server cannot reach its storage. Tell whoever runs it."
      : "The server cannot do this just now. The Fleet tab shows what is missing.",
  ssml_ignored: (message) => message ?? "Some of the SSML has no effect.",
  storage_quota_exceeded:
    "Your share of the server's storage is full. Delete jobs or voices that you do not need.",
  text_skipped: (message) => message ?? "No voice can read some of the text, so that is skipped.",
  voice_not_found: NO_VOICE,
  voice_substituted: "The chosen voice is not available just now, so another speaks in its place.",
  voice_tag_ignored: (message) => message ?? "A change of voice is ignored.",
};
const BUSY = {
  max_jobs: "Too many jobs are unfinished",
  max_requests: "Too many requests are under way",
  max_sessions: "Too many calls are under way",
  requests_per_minute: "Too many requests were made in the last minute",
};
/** What the page calls the fields that it sends. */
const FIELDS = {
  input: "The text",
  instructions: "The instructions",
  keywords: "The keywords",
  name: "The name",
  speakers: "A speaker's name",
  speed: "The speed",
  text: "The message",
};
/** Applied in order to a message whose code is not in MESSAGES. */
const REWRITES = [
  [
    /^(?:\S+\.)?(\w+): (?:\w+ )?(should .*?)\.?$/,
    (all, name, rest) => fieldMessage(name, rest) ?? all,
  ],
  [/^edits\[\d+\]: /, ""],
  [/^The input /, "The text "],
  [/(is taken); use another.*/, "$1. Choose another."],
  [/ \([\w.]+_\w+\)(?=\.$)/, ""],
];

/** `error` is the server's: {message, code}. Its own message is kept as `detail`. */
export function toError({ message, code }, status) {
  const isOutage = code === "service_unavailable";
  const fields = { status, code, isOutage, detail: message };
  return Object.assign(new Error(toUserMessage({ message, code })), fields);
}

/** For an error response without the gateway's JSON body, such as a proxy's. */
export function statusToError(status) {
  const isOutage = [502, 503, 504].includes(status);
  let message = `The server refused the request (HTTP ${status}).`;
  if (isOutage) message = "The server is not answering.";
  if (status === 413) message = "The file is larger than the server accepts.";
  return Object.assign(new Error(message), { status, isOutage });
}

/** The user message for an error or a warning. A warning from a header has only its `code`. */
export function toUserMessage({ message, code }) {
  const known = MESSAGES[code];
  if (known) return typeof known === "function" ? known(message) : known;
  const ignored = code?.match(/^(.+)_ignored$/)?.[1];
  if (ignored) return `This model cannot use the ${humanise(ignored)}, and went on without.`;
  if (!message) return `The server warns: ${humanise(code)}.`;
  return REWRITES.reduce((text, rewrite) => text.replace(...rewrite), message);
}

export function humanise(identifier) {
  return identifier.replaceAll("_", " ");
}

function fieldMessage(field, rest) {
  return FIELDS[field] && `${FIELDS[field]} ${rest}.`;
}
