// The outline of a sound: its loudness, fifty times a second.

import { loudness } from "./pcm.js";

const LEVELS_PER_SECOND = 50;
const DECODING_RATE = 8000;
/** A browser decodes a file whole, in memory, so a longer one goes without an outline. */
const MOST_SECONDS = 30 * 60;
const MOST_BYTES = 200 << 20;

export function levelsOf(samples, rate) {
  const size = rate / LEVELS_PER_SECOND;
  const part = (index) => samples.subarray(index * size, (index + 1) * size);
  return Array.from({ length: Math.round(samples.length / size) }, (_, at) => loudness(part(at)));
}

export async function levelsOfFile(file, seconds) {
  if (file.size > MOST_BYTES || (Number.isFinite(seconds) && seconds > MOST_SECONDS)) return [];
  try {
    const decoder = new OfflineAudioContext(1, 1, DECODING_RATE);
    const sound = await decoder.decodeAudioData(await file.arrayBuffer());
    return levelsOf(sound.getChannelData(0), DECODING_RATE);
  } catch {
    return [];
  }
}
