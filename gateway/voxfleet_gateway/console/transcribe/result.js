// The card beside a finished transcript: its figures, and its downloads.

import { button, facts } from "../ui/controls.js";
import { h, saveFile } from "../ui/dom.js";
import { elapsed, languageName } from "../ui/format.js";

/** `subtitles(format, save)` has the server write them, so that they are cut as the API cuts them. */
export function resultView({ name, result, tookMs, subtitles }) {
  const stem = name.replace(/\.[^.]*$/, "");
  const saver = (extension) => (content) => saveFile(content, `${stem}.${extension}`);
  const downloads = {
    SRT: () => subtitles("srt", saver("srt")),
    VTT: () => subtitles("vtt", saver("vtt")),
    Text: () => saver("txt")(`${result.text}\n`),
    JSON: () => saver("json")(JSON.stringify(result, null, 2)),
  };
  const buttons = Object.entries(downloads).map(([label, onclick]) =>
    button(label, { symbol: "download", "aria-label": `Download ${label}`, onclick }),
  );
  return [facts(figures(result, tookMs)), h("div.downloads", {}, buttons)];
}

function figures({ languages, words = [], duration }, tookMs) {
  return [
    ["Heard", languages.map(({ code }) => languageName(code)).join(", ") || "Nothing"],
    ["Words", words.length.toLocaleString("en")],
    ["Took", elapsed(tookMs)],
    ["Speed", `${((1000 * duration) / tookMs).toFixed(1)}× real time`],
  ];
}
