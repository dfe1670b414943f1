import { levelsOfFile } from "../audio/pcm.js";
import { icon } from "./controls.js";
import { h, svg } from "./dom.js";
import { formatClock } from "./format.js";

const KEY_STEP_SECONDS = 5;
const KEY_DIRECTIONS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
const METADATA_TIMEOUT_MS = 10_000;
const UNPLAYABLE = "This browser cannot play the file.";
const BAR_PITCH_PX = 5;
const MARGIN_PX = 2;

/** Play, pause and a waveform to seek in. It fires "time" whenever `seconds` moves. */
export class Player extends EventTarget {
  waveform = new Waveform();
  #audio = null;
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
    return this.#audio?.currentTime ?? 0;
  }

  get canPlay() {
    return Boolean(this.#audio && !this.#audio.error);
  }

  /** `audio` is an audio element, or acts as one. */
  load(audio) {
    this.unload();
    this.#audio = audio;
    for (const type of ["play", "pause", "timeupdate", "durationchange", "error"]) {
      audio.addEventListener(type, () => this.#update());
    }
    this.waveform.draw([]);
    this.#update();
  }

  /** Resolves to the file's length in seconds, or NaN if the browser cannot tell. */
  loadFile(file) {
    const audio = new Audio(URL.createObjectURL(file));
    audio.onloadedmetadata = async () => {
      const levels = await levelsOfFile(file, audio.duration);
      if (this.#audio === audio) this.waveform.draw(levels);
    };
    this.load(audio);
    return new Promise((resolve) => {
      const resolveDuration = () => resolve(Number.isFinite(audio.duration) ? audio.duration : NaN);
      // Some browsers read nothing until they are told to play.
      setTimeout(resolveDuration, METADATA_TIMEOUT_MS);
      for (const type of ["loadedmetadata", "error"]) audio.addEventListener(type, resolveDuration);
    });
  }

  unload() {
    this.#audio?.pause();
    if (this.#audio?.src) URL.revokeObjectURL(this.#audio.src);
    this.#audio = null;
  }

  seek(seconds) {
    this.#audio.currentTime = Math.max(0, seconds);
    this.#update();
  }

  play() {
    // It is refused if a pause comes first, or for a file that the player already calls unplayable.
    this.#audio.play().catch(() => {});
  }

  #playOrPause() {
    if (this.#audio.paused) this.play();
    else this.#audio.pause();
  }

  #onKey(event) {
    if (event.key === " ") this.#playOrPause();
    else if (event.key in KEY_DIRECTIONS) {
      this.seek(this.seconds + KEY_DIRECTIONS[event.key] * KEY_STEP_SECONDS);
    } else return;
    event.preventDefault();
  }

  #update() {
    const { paused = true, duration, error } = this.#audio ?? {};
    const isPlaying = !paused && !error;
    const length = Number.isFinite(duration) ? duration : 0;
    this.#showToggle(isPlaying ? "Pause" : "Play");
    this.#toggle.disabled = this.#slider.disabled = Boolean(error) || !duration;
    this.#slider.max = length;
    this.#slider.value = this.seconds;
    this.#slider.ariaValueText = formatClock(this.seconds);
    this.#clock.textContent = error
      ? UNPLAYABLE
      : `${formatClock(this.seconds)} / ${formatClock(length)}`;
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

/** Bars of RMS level, as many as fit. Those already played are in a second colour. */
class Waveform {
  #levels = [];
  #paths = [svg("path"), svg("path")];
  #layers = this.#paths.map((path) => svg("svg", { "aria-hidden": "true" }, path));
  element = h("div.waveform", {}, this.#layers);

  constructor() {
    new ResizeObserver(() => this.draw(this.#levels)).observe(this.element);
  }

  set played(fraction) {
    this.element.style.setProperty("--played", `${100 * fraction}%`);
  }

  draw(levels) {
    this.#levels = levels;
    const middle = this.element.clientHeight / 2;
    const bars = downsample(levels, Math.floor(this.element.clientWidth / BAR_PITCH_PX));
    const loudest = Math.max(...bars) || 1;
    const strokes = bars.map((bar, index) => {
      const reach = (bar / loudest) * (middle - MARGIN_PX);
      return `M${(index + 0.5) * BAR_PITCH_PX} ${middle - reach}v${2 * reach}`;
    });
    this.#paths.forEach((path) => path.setAttribute("d", strokes.join("")));
  }
}

function downsample(levels, count) {
  const edge = (index) => Math.floor((index * levels.length) / count);
  return Array.from({ length: count }, (_, index) => {
    const part = levels.slice(edge(index), Math.max(edge(index + 1), edge(index) + 1));
    return part.reduce((sum, level) => sum + level, 0) / (part.length || 1);
  });
}
