// Runs on the audio thread, and hands the microphone's audio to the page in blocks.

const BLOCK_SECONDS = 0.04;

class Capture extends AudioWorkletProcessor {
  #samples = [];

  process([[channel]]) {
    this.#samples.push(...(channel ?? []));
    if (this.#samples.length >= BLOCK_SECONDS * sampleRate) {
      this.port.postMessage(Float32Array.from(this.#samples.splice(0)));
    }
    return true;
  }
}

registerProcessor("capture", Capture);
