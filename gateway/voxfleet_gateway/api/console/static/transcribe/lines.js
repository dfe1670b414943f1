/**
 * A reply in verbose_json as lines: {start, end, speaker, words, rest}. Each word is
 * {text, start, end}, with the space before it. `rest` is any text that has no word times.
 */
export function linesOf({ segments, words = [] }) {
  const remaining = words.toReversed();
  return segments.map(({ start, end, speaker, text }) => {
    const timed = [];
    // Words come without their spaces, which some scripts lack; the segment's text has them.
    while (remaining.length && text.trimStart().startsWith(remaining.at(-1).word)) {
      const { word, start, end } = remaining.pop();
      const stop = text.indexOf(word) + word.length;
      timed.push({ text: text.slice(0, stop), start, end });
      text = text.slice(stop);
    }
    return { start, end, speaker, words: timed, rest: text };
  });
}
