// Browsers can resample a whole buffer, but a stream done that way clicks at every join.

const ZERO_CROSSINGS = 12;
const PASSBAND = 0.92;
const TABLE_STEPS = 512;

/** Half of a sinc in a Hann window, with TABLE_STEPS entries to a zero crossing. */
const KERNEL = Float32Array.from({ length: ZERO_CROSSINGS * TABLE_STEPS }, (_, index) => {
  const x = (Math.PI * index) / TABLE_STEPS;
  return index ? (Math.sin(x) / x) * Math.cos(x / (2 * ZERO_CROSSINGS)) ** 2 : 1;
});

export class Resampler {
  #step;
  #cutoff;
  #halfWidth;
  #history;
  #position;

  constructor(fromRate, toRate) {
    this.#step = fromRate / toRate;
    this.#cutoff = PASSBAND * Math.min(1, toRate / fromRate);
    this.#halfWidth = Math.ceil(ZERO_CROSSINGS / this.#cutoff);
    this.#history = new Float32Array(this.#halfWidth);
    this.#position = this.#halfWidth;
  }

  /** The last millisecond or so is held back until the next block. */
  feed(block) {
    if (this.#step === 1) return block;
    const input = new Float32Array(this.#history.length + block.length);
    input.set(this.#history);
    input.set(block, this.#history.length);
    const output = [];
    for (; this.#position + this.#halfWidth < input.length; this.#position += this.#step) {
      output.push(this.#sampleAt(input, this.#position));
    }
    const consumed = Math.floor(this.#position) - this.#halfWidth;
    this.#history = input.slice(consumed);
    this.#position -= consumed;
    return Float32Array.from(output);
  }

  #sampleAt(input, position) {
    let sum = 0;
    for (let at = Math.ceil(position - this.#halfWidth); at <= position + this.#halfWidth; at++) {
      const index = Math.round(Math.abs(at - position) * this.#cutoff * TABLE_STEPS);
      if (index < KERNEL.length) sum += input[at] * KERNEL[index];
    }
    return sum * this.#cutoff;
  }
}
