// The API key, which the browser keeps for this tab. Changing it reloads the page, so that none of
// the earlier key's data stays on screen.

import { Observable } from "./observable.js";

const STORAGE_KEY = "voxfleet-api-key";
const leaving = new AbortController();

/** Null if there is none. */
export const key = readStoredKey();
/** Whether the server rejects this page's requests, for a wrong key or a missing one. */
export const isUnauthorised = new Observable();
/** A signal that aborts just before the reload for another key, which nothing may hold up. */
export const keyReplaced = leaving.signal;

export function credentials(value) {
  return value ? { authorization: `Bearer ${value}` } : {};
}

/** Null forgets the key. */
export function replaceKey(value) {
  try {
    if (value) sessionStorage.setItem(STORAGE_KEY, value);
    else sessionStorage.removeItem(STORAGE_KEY);
  } catch {
    throw new Error("The browser will not keep a key. Let it store data for this site.");
  }
  reloadPage();
}

/** The Back button can restore a cached page from before the key was replaced. */
export function reloadIfKeyChanged() {
  if (readStoredKey() !== key) reloadPage();
}

function reloadPage() {
  // The address may name one of the earlier key's jobs.
  if (key) history.replaceState(null, "", location.hash.split("/")[0]);
  leaving.abort();
  document.body.replaceChildren();
  location.reload();
}

function readStoredKey() {
  try {
    return sessionStorage.getItem(STORAGE_KEY);
  } catch {
    return null; // The browser blocks site data, which a fleet without keys does not need.
  }
}
