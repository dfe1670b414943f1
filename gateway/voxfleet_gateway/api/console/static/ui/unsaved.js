// What exists only in this page, and would go with it.

import { keyReplaced } from "../api/key.js";

const PHRASES = new Intl.ListFormat("en-GB");
const guards = new Set();

/** `atRisk()` lists phrases, such as "the recording". The signal `until` ends the guard. */
export function guardUnsaved(atRisk, until) {
  guards.add(atRisk);
  until?.addEventListener("abort", () => guards.delete(atRisk));
}

/** What a reload would lose, in words. It is empty if nothing would. */
export function unsaved() {
  return PHRASES.format([...guards].flatMap((atRisk) => atRisk()));
}

/** It asks only if there are `phrases`. */
export function mayDiscard(phrases) {
  return !phrases.length || confirm(`This discards ${PHRASES.format(phrases)}. Go on?`);
}

export function askBeforeLeaving() {
  const ask = (event) => unsaved() && event.preventDefault();
  addEventListener("beforeunload", ask, { signal: keyReplaced });
}
