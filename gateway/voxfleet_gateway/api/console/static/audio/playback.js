import { RATE } from "./pcm.js";
import { Resampler } from "./resampler.js";

/** A jitter buffer: after a gap, a block starts this much later, so that the next can join it. */
const LEAD_SECONDS = 0.06;
const AHEAD_SECONDS = 3;

let sharedContext;

/** Call it first within a click handler, because browsers allow audio to start only there. */
export function unlockAudio() {
  sharedContext ??= new AudioContext();
  sharedContext.resume();
  return sharedContext;
}

/** Plays blocks of samples at RATE, without gaps. */
export class PcmPlayer {
  #context = unlockAudio();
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

  /** Counts only audio, not the gaps between blocks. */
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

/** Audio that plays while it is still arriving. To a Player it looks like an audio element. */
export class StreamingAudio extends EventTarget {
  blocks = [];
  #length = 0;
  #isComplete = false;
  #player = null;
  /** In samples: where playback last started, and how far audio has been scheduled. */
  #from = 0;
  #scheduledTo = 0;

  get duration() {
    return this.#length / RATE;
  }

  get paused() {
    return !this.#player;
  }

  get currentTime() {
    return this.#from / RATE + (this.#player?.playedSeconds ?? 0);
  }

  set currentTime(seconds) {
    const wasPlaying = !this.paused;
    this.pause();
    this.#from = Math.min(Math.round(seconds * RATE), this.#length);
    if (wasPlaying) this.#start();
    this.#emit("timeupdate");
  }

  append(block) {
    this.blocks.push(block);
    this.#length += block.length;
    this.#schedule();
    this.#emit("durationchange");
  }

  complete() {
    this.#isComplete = true;
    this.#schedule();
  }

  async play() {
    if (!this.paused) return;
    if (this.#isComplete && this.#from >= this.#length) this.#from = 0;
    this.#start();
  }

  pause() {
    this.#halt(Math.round(this.currentTime * RATE));
  }

  #start() {
    this.#player = new PcmPlayer(() => this.#schedule());
    this.#scheduledTo = this.#from;
    this.#emit("play");
    this.#schedule();
  }

  #halt(position) {
    this.#player?.stop();
    this.#player = null;
    this.#from = position;
    this.#emit("pause");
  }

  #schedule() {
    if (this.paused) return;
    const limit = (this.currentTime + AHEAD_SECONDS) * RATE;
    let end = 0;
    for (const block of this.blocks) {
      end += block.length;
      if (this.#scheduledTo >= limit) break;
      if (end <= this.#scheduledTo) continue;
      this.#player.play(block.subarray(this.#scheduledTo - end));
      this.#scheduledTo = end;
    }
    if (this.#isComplete && !this.#player.isPlaying) this.#halt(this.#length);
  }

  #emit(type) {
    this.dispatchEvent(new Event(type));
  }
}
