// The API key, which the browser keeps for this tab.
// A page has one key for life. Another takes a reload, so nothing of the first can stay on show.

import { Watched } from "./watched.js";

const ITEM = "voxfleet-api-key";
const leaving = new AbortController();

/** Null if there is none. */
export const key = stored();
/** Whether the server turns this page away, for a wrong key or for none. */
export const isRefused = new Watched();
/** A signal that aborts just before the reload for another key, which nothing may hold up. */
export const keyReplaced = leaving.signal;

export function credentials(value) {
  return value ? { authorization: `Bearer ${value}` } : {};
}

/** Null forgets the key. */
export function replaceKey(value) {
  try {
    if (value) sessionStorage.setItem(ITEM, value);
    else sessionStorage.removeItem(ITEM);
  } catch {
    throw new Error("The browser will not keep a key. Let it store data for this site.");
  }
  startAfresh();
}

/** Back can revive a page from before the key was replaced. */
export function leaveIfOutdated() {
  if (stored() !== key) startAfresh();
}

function startAfresh() {
  // The address may name one of the earlier key's jobs.
  if (key) history.replaceState(null, "", location.hash.split("/")[0]);
  leaving.abort();
  document.body.replaceChildren();
  location.reload();
}

function stored() {
  try {
    return sessionStorage.getItem(ITEM);
  } catch {
    return null; // The browser blocks site data, which a fleet without keys does not need.
  }
}
