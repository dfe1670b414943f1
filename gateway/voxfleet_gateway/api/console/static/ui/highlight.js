// Highlights the word that is being played.

/** A word stays highlighted through a pause this long, so that the highlight does not flicker. */
const LINGER_SECONDS = 0.6;
/** A seek lands on a sample, which may be just before the time asked for. */
export const SEEK_SLACK_SECONDS = 0.002;

/** The one of `words`, each with a `start` and an `end`, to highlight at this time. */
export function wordAt(words, exact) {
  const seconds = exact + SEEK_SLACK_SECONDS;
  const word = words.findLast(({ start }) => start <= seconds);
  return word && seconds < word.end + LINGER_SECONDS ? word : undefined;
}

export function moveMark(from, to) {
  if (from !== to) {
    from?.removeAttribute("aria-current");
    to?.setAttribute("aria-current", "true");
  }
  return to;
}
