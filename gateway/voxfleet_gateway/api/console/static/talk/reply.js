import { Loudspeaker } from "../audio/loudspeaker.js";

/** One response, and how much of it has been heard. */
export class Reply {
  itemId = null;
  isComplete = false;
  #loudspeaker;

  constructor(onBlockEnd) {
    this.#loudspeaker = new Loudspeaker(onBlockEnd);
  }

  get isPlaying() {
    return this.#loudspeaker.isPlaying;
  }

  /** Whether any of it is yet to be heard. */
  get isUnderWay() {
    return !this.isComplete || this.isPlaying;
  }

  play(block) {
    this.#loudspeaker.play(block);
  }

  /** Returns the milliseconds that were played. */
  silence() {
    this.#loudspeaker.stop();
    return Math.floor(1000 * this.#loudspeaker.playedSeconds);
  }
}
