import { h, svg } from "./dom.js";

const BAR_PITCH_PX = 5;
const MARGIN_PX = 2;

/** Bars of loudness, as many as fit. Those already played are in a second colour. */
export class Waveform {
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
    const bars = averaged(levels, Math.floor(this.element.clientWidth / BAR_PITCH_PX));
    const loudest = Math.max(...bars) || 1;
    const strokes = bars.map((bar, index) => {
      const reach = (bar / loudest) * (middle - MARGIN_PX);
      return `M${(index + 0.5) * BAR_PITCH_PX} ${middle - reach}v${2 * reach}`;
    });
    this.#paths.forEach((path) => path.setAttribute("d", strokes.join("")));
  }
}

function averaged(levels, count) {
  const edge = (index) => Math.floor((index * levels.length) / count);
  return Array.from({ length: count }, (_, index) => {
    const part = levels.slice(edge(index), Math.max(edge(index + 1), edge(index) + 1));
    return part.reduce((sum, level) => sum + level, 0) / (part.length || 1);
  });
}
