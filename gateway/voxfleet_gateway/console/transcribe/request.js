import { events, postForm, request } from "../api/http.js";

const DONE = "transcript.text.done";

/** Calls `onDelta` with each piece as it is heard, and resolves to the reply in the format asked. */
export async function transcribe(fields, signal, onDelta) {
  const form = postForm({ ...fields, stream: true }, signal);
  for await (const event of events(await request("v1/audio/transcriptions", form), DONE)) {
    if (event.type === DONE) return event.result;
    if (event.type === "transcript.text.delta") onDelta(event);
  }
}
