import { levelsOfFile } from "../audio/levels.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { icon } from "./icons.js";
import { Waveform } from "./waveform.js";

const KEY_STEP_SECONDS = 5;
const KEY_DIRECTIONS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
const METADATA_PATIENCE_MS = 10_000;
const UNPLAYABLE = "This browser cannot play the file.";

/** Play, pause and a waveform to seek in. It fires "time" whenever `seconds` moves. */
export class Player extends EventTarget {
  waveform = new Waveform();
  #sound = null;
  #frame = 0;
  #toggle = h("button.primary.round", { type: "button", onclick: () => this.#playOrPause() });
  #clock = h("span.clock");
  #slider = h("input", {
    type: "range",
    step: "any",
    "aria-label": "Position",
    oninput: () => this.seek(this.#slider.valueAsNumber),
    onkeydown: (event) => this.#onKey(event),
  });
  element = h("div.player", {}, this.#toggle, this.waveform.element, this.#clock);

  constructor() {
    super();
    this.waveform.element.append(this.#slider);
    this.#update();
  }

  get seconds() {
    return this.#sound?.currentTime ?? 0;
  }

  get canPlay() {
    return Boolean(this.#sound && !this.#sound.error);
  }

  /** `sound` is an audio element, or acts as one. */
  load(sound) {
    this.unload();
    this.#sound = sound;
    for (const type of ["play", "pause", "timeupdate", "durationchange", "error"]) {
      sound.addEventListener(type, () => this.#update());
    }
    this.waveform.draw([]);
    this.#update();
  }

  /** Resolves to the file's length in seconds, or NaN if the browser cannot tell. */
  loadFile(file) {
    const sound = new Audio(URL.createObjectURL(file));
    sound.onloadedmetadata = async () => {
      const levels = await levelsOfFile(file, sound.duration);
      if (this.#sound === sound) this.waveform.draw(levels);
    };
    this.load(sound);
    return new Promise((resolve) => {
      const tell = () => resolve(Number.isFinite(sound.duration) ? sound.duration : NaN);
      // Some browsers read nothing until they are told to play.
      setTimeout(tell, METADATA_PATIENCE_MS);
      for (const type of ["loadedmetadata", "error"]) sound.addEventListener(type, tell);
    });
  }

  unload() {
    this.#sound?.pause();
    if (this.#sound?.src) URL.revokeObjectURL(this.#sound.src);
    this.#sound = null;
  }

  seek(seconds) {
    this.#sound.currentTime = Math.max(0, seconds);
    this.#update();
  }

  play() {
    // It is refused if a pause comes first, or for a file that the player already calls unplayable.
    this.#sound.play().catch(() => {});
  }

  #playOrPause() {
    if (this.#sound.paused) this.play();
    else this.#sound.pause();
  }

  #onKey(event) {
    if (event.key === " ") this.#playOrPause();
    else if (event.key in KEY_DIRECTIONS) {
      this.seek(this.seconds + KEY_DIRECTIONS[event.key] * KEY_STEP_SECONDS);
    } else return;
    event.preventDefault();
  }

  #update() {
    const { paused = true, duration, error } = this.#sound ?? {};
    const isPlaying = !paused && !error;
    const length = Number.isFinite(duration) ? duration : 0;
    this.#showToggle(isPlaying ? "Pause" : "Play");
    this.#toggle.disabled = this.#slider.disabled = Boolean(error) || !duration;
    this.#slider.max = length;
    this.#slider.value = this.seconds;
    this.#slider.ariaValueText = clock(this.seconds);
    this.#clock.textContent = error ? UNPLAYABLE : `${clock(this.seconds)} / ${clock(length)}`;
    this.waveform.played = length && this.seconds / length;
    this.dispatchEvent(new Event("time"));
    cancelAnimationFrame(this.#frame);
    if (isPlaying) this.#frame = requestAnimationFrame(() => this.#update());
  }

  #showToggle(label) {
    if (this.#toggle.ariaLabel === label) return;
    this.#toggle.ariaLabel = label;
    this.#toggle.replaceChildren(icon(label.toLowerCase()));
  }
}
