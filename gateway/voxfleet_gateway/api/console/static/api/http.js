// Requests to the gateway. Paths are relative to the page, so a path prefix works.

import { credentials, isUnauthorised, key } from "./key.js";
import { statusToError, toError } from "./messages.js";

const UNREACHABLE = "The server cannot be reached.";
const BROKEN = "The connection broke before the reply was complete.";
/** Not every 401, since an API key does not cure a proxy's own. */
const BAD_KEY = "invalid_api_key";
/** Keys hold only these characters. fetch would report any other as a connection failure. */
const PRINTABLE_ASCII = /^[!-~]+$/;

/** On an error response, it throws an Error with a user message, `status` and `code`. */
export function request(path, options = {}) {
  return send(path, options, key).catch(flagBadKey);
}

/** Whether the server takes a key that the page does not use yet. */
export async function isKeyValid(candidate, signal) {
  if (!PRINTABLE_ASCII.test(candidate)) return false;
  try {
    await send("v1/fleet", { signal }, candidate);
    return true;
  } catch (error) {
    if (error.code === BAD_KEY) return false;
    throw error;
  }
}

async function send(path, options, apiKey) {
  const headers = { ...options.headers, ...credentials(apiKey) };
  const response = await fetch(path, { ...options, headers }).catch(async (error) => {
    throw options.signal?.aborted ? error : await explainSendFailure(options.body);
  });
  if (response.ok) return response;
  throw responseError(response.status, await response.json().catch(() => null));
}

function responseError(status, body) {
  return body?.error?.message ? toError(body.error, status) : statusToError(status);
}

/** A browser reports a file that it cannot read as a failure of the network. */
async function explainSendFailure(body) {
  const files = body instanceof FormData ? [...body.values()].filter(isFile) : [];
  for (const file of files) {
    try {
      await file.slice(0, 1).arrayBuffer();
    } catch {
      return new Error(`“${file.name}” cannot be read. It may have been moved or changed.`);
    }
  }
  return outageError(UNREACHABLE);
}

function isFile(value) {
  return value instanceof File;
}

export function outageError(message) {
  return Object.assign(new Error(message), { isOutage: true });
}

function flagBadKey(error) {
  if (error.code === BAD_KEY) isUnauthorised.set(true);
  throw error;
}

/**
 * Like `json`, but it reports upload progress to `onProgress`, which fetch cannot do. Once the body
 * is sent the server will act on it, so a later abort no longer cuts off the reply.
 */
export function upload(path, { method, body, signal }, onProgress) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const call = new XMLHttpRequest();
    call.open(method, path);
    Object.entries(credentials(key)).forEach((header) => call.setRequestHeader(...header));
    call.responseType = "json";
    call.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    call.onload = () =>
      call.status < 300
        ? resolve(call.response)
        : reject(responseError(call.status, call.response));
    call.onerror = () => explainSendFailure(body).then(reject);
    call.onabort = () => reject(signal.reason);
    const abort = () => call.abort();
    signal.addEventListener("abort", abort);
    call.upload.onload = () => signal.removeEventListener("abort", abort);
    call.send(body);
  }).catch(flagBadKey);
}

export async function json(path, options) {
  return readBody((await request(path, options)).json(), options);
}

export async function blob(path, options) {
  return readBody((await request(path, options)).blob(), options);
}

/** Resolves to {value, etag}. A proxy that compresses one reply and not another weakens its tag. */
export async function revision(path, options) {
  const response = await request(path, options);
  const etag = response.headers.get("etag")?.replace(/^W\//, "");
  return { value: await readBody(response.json(), options), etag };
}

function readBody(reading, options) {
  return reading.catch((error) => {
    throw options?.signal?.aborted ? error : outageError(BROKEN);
  });
}

export function postJson(fields, signal) {
  const headers = { "content-type": "application/json" };
  return { method: "POST", headers, body: JSON.stringify(fields), signal };
}

/** An array becomes `name[]`, once for each item. */
export function postForm(fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (Array.isArray(value)) value.forEach((item) => body.append(`${name}[]`, item));
    else body.append(name, value);
  }
  return { method: "POST", body, signal };
}

/** The codes in a reply's header, as warnings that have no message. */
export function warningsOf(response) {
  const codes = response.headers.get("x-voxfleet-warnings")?.split(", ") ?? [];
  return codes.map((code) => ({ code }));
}

/** Server-sent events, up to one of the type `last`. It throws if that never comes. */
export async function* events(response, last) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw outageError(BROKEN);
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw toError(event.error);
      yield event;
      if (event.type === last) return;
    }
  }
}
