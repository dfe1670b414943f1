// The client for /v1/jobs.

import { blob, json, postForm, postJson, request, revision, upload } from "./http.js";

const POLL_MS = 1000;
const IN_PROGRESS = ["queued", "running"];

const pathOf = (id) => `v1/jobs/${encodeURIComponent(id)}`;

export function isInProgress({ status }) {
  return IN_PROGRESS.includes(status);
}

/** An abort that comes too late to stop the upload cancels the job that it made. */
export async function submit(fields, signal, onProgress) {
  const form = postForm({ ...fields, background: true }, signal);
  const job = await upload("v1/audio/transcriptions", form, onProgress);
  if (signal.aborted) await cancelJob(job.id);
  signal.throwIfAborted();
  return job;
}

/** `query` is a list of [name, value]. */
export function listJobs(query, signal) {
  return json(`v1/jobs?${new URLSearchParams(query)}`, { signal });
}

export function getJob(id, signal) {
  return json(pathOf(id), { signal });
}

/** Resolves to the job once it has ended. `onUpdate` gets null while the server is down. */
export async function followJob(id, signal, onUpdate) {
  for (;;) {
    // A job outlives a restart, so only a refusal ends the wait.
    const job = await getJob(id, signal).catch((error) => {
      if (signal.aborted || error.status < 500) throw error;
      return null;
    });
    if (job && !isInProgress(job)) return job;
    onUpdate(job);
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** Resolves to a Blob. */
export function fetchResult(id, query, signal) {
  return blob(`${pathOf(id)}/result?${new URLSearchParams(query)}`, { signal });
}

/** Resolves to a File. An audio element could stream it, but cannot send the API key. */
export async function fetchRecording({ id, name }, signal) {
  const content = await blob(`${pathOf(id)}/audio`, { signal });
  return new File([content], name || id, { type: content.type });
}

/** This and the next two resolve to {value, etag}. */
export function fetchJobRevision(id, signal) {
  return revision(pathOf(id), { signal, cache: "no-store" });
}

export function fetchResultRevision(id, query, signal) {
  const path = `${pathOf(id)}/result?${new URLSearchParams(query)}`;
  return revision(path, { signal, cache: "no-store" });
}

export function changeJob(id, fields, etag) {
  const { headers, body } = postJson(fields);
  return revision(pathOf(id), { method: "PATCH", headers: { ...headers, "if-match": etag }, body });
}

/** Resolves to the job, which is untouched if it had already ended. */
export function cancelJob(id) {
  return json(`${pathOf(id)}/cancel`, { method: "POST" });
}

export function deleteJob(id) {
  return request(pathOf(id), { method: "DELETE" });
}
