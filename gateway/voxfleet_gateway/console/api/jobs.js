// Jobs, as /v1/jobs keeps them.

import { json, postForm, postJson, request, upload } from "./http.js";

const POLL_MS = 1000;
const UNDER_WAY = ["queued", "running"];

const pathOf = (id) => `v1/jobs/${encodeURIComponent(id)}`;

export function isUnderWay({ status }) {
  return UNDER_WAY.includes(status);
}

export function submit(fields, signal, onProgress) {
  const form = postForm({ ...fields, background: true }, signal);
  return upload("v1/audio/transcriptions", form, onProgress);
}

/** `query` is a list of [name, value]. */
export function listJobs(query, signal) {
  return json(`v1/jobs?${new URLSearchParams(query)}`, { signal });
}

export function getJob(id, signal) {
  return json(pathOf(id), { signal });
}

/** Resolves to the job once it has ended. `onNews` gets null while the server is away. */
export async function followJob(id, signal, onNews) {
  for (;;) {
    // A job outlives a restart, so only a refusal ends the wait.
    const job = await getJob(id, signal).catch((error) => {
      if (signal.aborted || error.status < 500) throw error;
      return null;
    });
    if (job && !isUnderWay(job)) return job;
    onNews(job);
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

export function fetchResult(id, query, signal) {
  return request(`${pathOf(id)}/result?${new URLSearchParams(query)}`, { signal });
}

/** With a null `name` the speaker has its label again. */
export function nameSpeaker(id, label, name) {
  return json(pathOf(id), { ...postJson({ speakers: { [label]: name } }), method: "PATCH" });
}

/** The request that cancels a job removes one that has ended, so it looks first. */
export async function cancelJob(id) {
  if (!isUnderWay(await getJob(id))) throw new Error("The job had already ended.");
  await deleteJob(id);
}

export function deleteJob(id) {
  return request(pathOf(id), { method: "DELETE" });
}
