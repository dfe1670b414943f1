// Audio is Float32Array in the page, and 16-bit mono PCM at RATE on the wire.

export const RATE = 24_000;

const FULL_SCALE = 2 ** 15;
const LEVELS_PER_SECOND = 50;
const DECODING_RATE = 8000;
/** A browser decodes a whole file in memory, so a longer one gets no waveform. */
const MAX_SECONDS = 30 * 60;
const MAX_BYTES = 200 << 20;

export function fromBase64(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return Float32Array.from(new Int16Array(bytes.buffer), (value) => value / FULL_SCALE);
}

export function toBase64(samples) {
  const bytes = new Uint8Array(toIntegers(samples).buffer);
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

export function toWav(blocks, name) {
  const size = 2 * blocks.reduce((sum, block) => sum + block.length, 0);
  const u16 = (...values) => new Uint16Array(values);
  const u32 = (...values) => new Uint32Array(values);
  const format = ["fmt ", u32(16), u16(1, 1), u32(RATE, 2 * RATE), u16(2, 16)];
  const header = ["RIFF", u32(36 + size), "WAVE", ...format, "data", u32(size)];
  return new File([...header, ...blocks.map(toIntegers)], name, { type: "audio/wav" });
}

export function rms(samples) {
  return Math.sqrt(samples.reduce((sum, value) => sum + value * value, 0) / (samples.length || 1));
}

function toIntegers(samples) {
  const clipped = (value) => Math.max(-FULL_SCALE, Math.min(FULL_SCALE - 1, value));
  return Int16Array.from(samples, (value) => clipped(Math.round(value * FULL_SCALE)));
}

/** The RMS level of each 20 ms, for drawing a waveform. */
export function levelsOf(samples, rate) {
  const size = rate / LEVELS_PER_SECOND;
  const part = (index) => samples.subarray(index * size, (index + 1) * size);
  return Array.from({ length: Math.round(samples.length / size) }, (_, at) => rms(part(at)));
}

export async function levelsOfFile(file, seconds) {
  if (file.size > MAX_BYTES || (Number.isFinite(seconds) && seconds > MAX_SECONDS)) return [];
  try {
    const decoder = new OfflineAudioContext(1, 1, DECODING_RATE);
    const audio = await decoder.decodeAudioData(await file.arrayBuffer());
    return levelsOf(audio.getChannelData(0), DECODING_RATE);
  } catch {
    return [];
  }
}
