import { Loudspeaker } from "./loudspeaker.js";
import { RATE } from "./pcm.js";

const AHEAD_SECONDS = 3;

/** Sound that plays while it still arrives. To a Player it looks like an audio element. */
export class GrowingSound extends EventTarget {
  blocks = [];
  #length = 0;
  #isComplete = false;
  #loudspeaker = null;
  /** In samples: where this stretch of playing began, and how far it has been fed. */
  #from = 0;
  #fed = 0;

  get duration() {
    return this.#length / RATE;
  }

  get paused() {
    return !this.#loudspeaker;
  }

  get currentTime() {
    return this.#from / RATE + (this.#loudspeaker?.playedSeconds ?? 0);
  }

  set currentTime(seconds) {
    const wasPlaying = !this.paused;
    this.pause();
    this.#from = Math.min(Math.round(seconds * RATE), this.#length);
    if (wasPlaying) this.#start();
    this.#announce("timeupdate");
  }

  append(block) {
    this.blocks.push(block);
    this.#length += block.length;
    this.#feed();
    this.#announce("durationchange");
  }

  complete() {
    this.#isComplete = true;
    this.#feed();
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
    this.#loudspeaker = new Loudspeaker(() => this.#feed());
    this.#fed = this.#from;
    this.#announce("play");
    this.#feed();
  }

  #halt(position) {
    this.#loudspeaker?.stop();
    this.#loudspeaker = null;
    this.#from = position;
    this.#announce("pause");
  }

  #feed() {
    if (this.paused) return;
    const limit = (this.currentTime + AHEAD_SECONDS) * RATE;
    let end = 0;
    for (const block of this.blocks) {
      end += block.length;
      if (this.#fed >= limit) break;
      if (end <= this.#fed) continue;
      this.#loudspeaker.play(block.subarray(this.#fed - end));
      this.#fed = end;
    }
    if (this.#isComplete && !this.#loudspeaker.isPlaying) this.#halt(this.#length);
  }

  #announce(type) {
    this.dispatchEvent(new Event(type));
  }
}
