// The card beside a finished transcript: its figures, and its downloads.

import { facts } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { downloadButtons } from "../ui/downloads.js";
import { clock, elapsed, languageName } from "../ui/format.js";

export function resultView({ result, tookMs, files }, notices) {
  const buttons = downloadButtons(files, notices, { symbol: "download" });
  return [facts(figures(result, tookMs).filter(Boolean)), h("div.halves", {}, buttons)];
}

function figures({ languages, words, duration }, tookMs) {
  return [
    ["Heard", languages.map(({ code }) => languageName(code)).join(", ") || "–"],
    ["Length", clock(duration)],
    words && ["Words", words.length.toLocaleString("en")],
    tookMs && ["Took", `${elapsed(tookMs)}, ${((1000 * duration) / tookMs).toFixed(1)}× real time`],
  ];
}
