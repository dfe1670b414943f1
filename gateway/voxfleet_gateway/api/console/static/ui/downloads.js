import { button } from "./controls.js";
import { saveFile } from "./dom.js";

export const TRANSCRIPT_FORMATS = [
  { label: "SRT", extension: "srt", format: "srt" },
  { label: "VTT", extension: "vtt", format: "vtt" },
  { label: "Text", extension: "txt", format: "text" },
  { label: "JSON", extension: "json", format: "verbose_json" },
];

export function stemOf(filename) {
  return filename.replace(/\.[^.]*$/, "");
}

/** Each of `files` is {label, name, content}, where `content()` resolves to what is saved. */
export function downloadButtons(files, notices, look) {
  return files.map(({ label, name, content }) => {
    const save = async () => saveFile(await content(), name);
    const onclick = () => notices.attempt("download", save);
    return button(label, { ...look, "aria-label": `Download ${label}`, onclick });
  });
}
