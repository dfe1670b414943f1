import { RATE } from "./pcm.js";
import { Resampler } from "./resampler.js";

/** After a silence, a block starts this much later, so that the next can join it. */
const LEAD_SECONDS = 0.06;

let sharedContext;

/** Call it first in a click: browsers allow sound only then. */
export function allowSound() {
  sharedContext ??= new AudioContext();
  sharedContext.resume();
  return sharedContext;
}

/** Plays blocks at RATE end to end. */
export class Loudspeaker {
  #context = allowSound();
  #resampler = new Resampler(RATE, this.#context.sampleRate);
  #scheduled = new Set();
  #finishedSeconds = 0;
  #nextFrame = 0;
  #onBlockEnd;

  constructor(onBlockEnd) {
    this.#onBlockEnd = onBlockEnd;
  }

  get isPlaying() {
    return this.#scheduled.size > 0;
  }

  /** Of sound alone: waits between blocks do not count. */
  get playedSeconds() {
    let seconds = this.#finishedSeconds;
    for (const { source, start } of this.#scheduled) {
      seconds += Math.max(0, Math.min(this.#context.currentTime - start, source.buffer.duration));
    }
    return seconds;
  }

  play(block) {
    const samples = this.#resampler.feed(block);
    if (!samples.length) return;
    const { sampleRate, currentTime, destination } = this.#context;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate });
    buffer.copyToChannel(samples, 0);
    if (this.#nextFrame <= currentTime * sampleRate) {
      this.#nextFrame = Math.ceil((currentTime + LEAD_SECONDS) * sampleRate);
    }
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const entry = { source, start: this.#nextFrame / sampleRate };
    this.#nextFrame += samples.length;
    this.#scheduled.add(entry);
    source.onended = () => this.#finish(entry);
    source.connect(destination);
    source.start(entry.start);
  }

  stop() {
    this.#finishedSeconds = this.playedSeconds;
    for (const { source } of this.#scheduled) {
      source.onended = null;
      source.stop();
    }
    this.#scheduled.clear();
    this.#nextFrame = 0;
  }

  #finish(entry) {
    this.#scheduled.delete(entry);
    this.#finishedSeconds += entry.source.buffer.duration;
    this.#onBlockEnd();
  }
}
