// The client for /v1/speakers: the people whom this key has asked the server to remember.

import { json, postForm, request } from "./http.js";
import { Observable } from "./observable.js";

/** A list of {id, name, created_at}. */
export const people = new Observable();

let requests = 0;

export async function refreshPeople() {
  const number = ++requests;
  const { data } = await json("v1/speakers");
  if (number === requests) people.set(data);
}

export async function remember(name, job, label) {
  await request("v1/speakers", postForm({ name, job, label }));
  await refreshPeople();
}

export async function forget(id) {
  await request(`v1/speakers/${encodeURIComponent(id)}`, { method: "DELETE" }).catch((error) => {
    if (error.code !== "speaker_not_found") throw error;
  });
  await refreshPeople();
}
