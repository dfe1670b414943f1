import { RATE } from "./pcm.js";
import { Resampler } from "./resampler.js";

const WORKLET = new URL("capture-worklet.js", import.meta.url);
const MONO = { channelCount: 1, channelCountMode: "explicit" };
const INSECURE =
  "Browsers allow the microphone only on a secure page. Open the console over HTTPS, or at " +
  "localhost.";
const ERROR_MESSAGES = {
  NotAllowedError:
    "The microphone was refused. Allow it in the browser's settings for this site, and try again.",
  NotFoundError: "No microphone was found. Connect one, and try again.",
  NotReadableError: "The microphone could not be opened. Another program may be using it.",
};

/**
 * Calls `onAudio` with blocks at RATE, and `onLost` if the device goes away.
 * Resolves to a function that closes the microphone.
 */
export async function openMicrophone({ onAudio, onLost }) {
  const stream = await requestStream();
  // At the device's own rate: Firefox connects a microphone to no other.
  const context = new AudioContext();
  const close = () => {
    onAudio = () => {};
    stream.getTracks().forEach((track) => track.stop());
    context.close();
  };
  try {
    await context.audioWorklet.addModule(WORKLET);
  } catch (error) {
    close();
    throw error;
  }
  const resampler = new Resampler(context.sampleRate, RATE);
  const capture = new AudioWorkletNode(context, "capture", MONO);
  capture.port.onmessage = ({ data }) => onAudio(resampler.feed(data));
  // Its output is silent, but some browsers run only what leads to the speakers.
  context.createMediaStreamSource(stream).connect(capture).connect(context.destination);
  stream.getAudioTracks()[0].onended = () => onLost(new Error("The microphone was disconnected."));
  return close;
}

async function requestStream() {
  if (!isSecureContext) throw new Error(INSECURE);
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: true } });
  } catch (error) {
    throw new Error(ERROR_MESSAGES[error.name] ?? `The microphone failed: ${error.message}`);
  }
}
