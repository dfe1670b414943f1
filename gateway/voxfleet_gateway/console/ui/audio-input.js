// Two ways to get a recording from the user. Both hand over a File.

import { RATE, toWav } from "../audio/pcm.js";
import { button } from "./controls.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { MicrophoneButton } from "./microphone-button.js";

/** The signal `closing`, if there is one, turns the microphone off. */
export function audioInput(onFile, notices, closing) {
  return h("div.row", {}, fileChooser("Choose a file", onFile), recorder(onFile, notices, closing));
}

/** Takes files dropped anywhere on `element`. Any after the first are further arguments. */
export function acceptDrops(element, onFile) {
  const mark = (isOver) => element.classList.toggle("dropping", isOver);
  const carriesFiles = (event) => event.dataTransfer.types.includes("Files");
  element.addEventListener("dragleave", () => mark(false));
  element.addEventListener("dragover", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault();
    mark(true);
  });
  element.addEventListener("drop", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault();
    mark(false);
    if (event.dataTransfer.files.length) onFile(...event.dataTransfer.files);
  });
}

export function fileChooser(label, onFile, { multiple, kind } = {}) {
  const input = h("input", { type: "file", hidden: true, multiple });
  input.onchange = () => {
    if (input.files.length) onFile(...input.files);
    input.value = ""; // Or the same file could not be chosen again.
  };
  return [button(label, { kind, symbol: "upload", onclick: () => input.click() }), input];
}

function recorder(onFile, notices, closing) {
  const blocks = [];
  let seconds = 0;
  const microphone = new MicrophoneButton(["Record", "Stop"], notices, {
    onSound(block) {
      blocks.push(block);
      seconds += block.length / RATE;
      microphone.detail.textContent = clock(seconds);
    },
    onOff() {
      seconds = 0;
      if (!closing?.aborted) onFile(toWav(blocks.splice(0), "recording.wav"));
    },
  });
  closing?.addEventListener("abort", () => microphone.turnOff());
  return microphone.element;
}
