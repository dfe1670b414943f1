// The ways to get a recording from the user. Each hands over Files.

import { RATE, toWav } from "../audio/pcm.js";
import { button } from "./controls.js";
import { h } from "./dom.js";
import { formatClock } from "./format.js";
import { MicrophoneButton } from "./microphone-button.js";

const BY_NAME = new Intl.Collator(undefined, { numeric: true });

/** Takes files and folders dropped anywhere on `element`. Each file is an argument. */
export function acceptDrops(element, onFiles, notices) {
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
    notices.attempt("drop", async () => onFiles(...(await droppedFiles(event.dataTransfer))));
  });
}

/** Picks one of several files. A folder may begin with its cover art. */
export function firstRecording(files) {
  return files.find(({ type }) => /^(audio|video)\//.test(type)) ?? files[0];
}

export function fileChooser(label, onFile, { multiple, kind } = {}) {
  const input = h("input", { type: "file", hidden: true, multiple });
  input.onchange = () => {
    if (input.files.length) onFile(...input.files);
    input.value = ""; // Or the same file could not be chosen again.
  };
  return [button(label, { kind, symbol: "upload", onclick: () => input.click() }), input];
}

/** A MicrophoneButton that gives `onFile` its recording. `mayTurnOn()` can refuse a start. */
export function recorder(onFile, notices, mayTurnOn) {
  const blocks = [];
  let seconds = 0;
  const microphone = new MicrophoneButton(["Record", "Stop"], notices, {
    mayTurnOn,
    onAudio(block) {
      blocks.push(block);
      seconds += block.length / RATE;
      microphone.detail.textContent = formatClock(seconds);
    },
    onOff() {
      seconds = 0;
      onFile(toWav(blocks.splice(0), "recording.wav"));
    },
  });
  return microphone;
}

async function droppedFiles({ items }) {
  // The items can be read only during the event, so before anything is awaited.
  const reading = [...items]
    .filter(({ kind }) => kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? filesIn(entry) : item.getAsFile();
    });
  const files = await Promise.all(reading).catch(() => {
    throw new Error("The browser could not read that folder.");
  });
  if (!files.flat().length) throw new Error("That folder has no files.");
  return files.flat();
}

/** At any depth, in the order of their names, and without the hidden ones. */
async function filesIn(folder) {
  const [reader, entries] = [folder.createReader(), []];
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch; (batch = await next()).length;) entries.push(...batch);
  const fileOf = (entry) => new Promise((resolve, reject) => entry.file(resolve, reject));
  const found = entries
    .filter(({ name }) => !name.startsWith("."))
    .sort((a, b) => BY_NAME.compare(a.name, b.name))
    .map((entry) => (entry.isDirectory ? filesIn(entry) : fileOf(entry)));
  return (await Promise.all(found)).flat();
}
