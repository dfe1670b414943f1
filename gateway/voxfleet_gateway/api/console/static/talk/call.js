import { refreshVoicesQuietly } from "../api/catalog.js";
import { RealtimeSocket } from "../api/realtime.js";
import { explained, plainly } from "../api/wording.js";
import { allowSound } from "../audio/loudspeaker.js";
import { RATE, fromBase64, toBase64 } from "../audio/pcm.js";
import { Reply } from "./reply.js";

/** A cancel may cross the response's end on the wire, and the socket's probe is one too. */
const HARMLESS_ERRORS = ["response_cancel_not_active"];
const CLOSING_PAUSE_SECONDS = 1;
const TOPIC = "session";

/** One conversation over the Realtime protocol, with server VAD. */
export class Call {
  #socket;
  #view;
  /** By response id. An interruption empties it, so late sound has nowhere to play. */
  #replies = new Map();
  #isHearing = false;
  /** For a response that has not been announced yet. */
  #hasAsked = false;
  #isConnected = false;
  /** Messages that were typed before the server took the call. */
  unsent = [];

  /** `view` has captions, latency, notices, onOpen, onChange and onLost. */
  constructor(model, view) {
    allowSound();
    this.#view = view;
    this.#socket = new RealtimeSocket(model, {
      onEvent: (event) => this.#receive(event),
      onStall: view.onChange,
      onLost: view.onLost,
    });
  }

  /** One of stalled, connecting, hearing, speaking, thinking and idle. */
  get state() {
    const underWay = [...this.#replies.values()].filter((reply) => reply.isUnderWay);
    if (this.#socket.isStalled) return "stalled";
    if (!this.#isConnected) return "connecting";
    if (this.#isHearing) return "hearing";
    if (underWay.some((reply) => reply.isPlaying)) return "speaking";
    return underWay.length ? "thinking" : "idle";
  }

  configure({ instructions, voice }) {
    const audio = { input: { transcription: { model: "whisper-1" } }, output: { voice } };
    this.#socket.send("session.update", { session: { type: "realtime", instructions, audio } });
  }

  hear(block) {
    this.#socket.send("input_audio_buffer.append", { audio: toBase64(block) });
  }

  /** The server ends a turn on hearing silence, which a closed microphone never sends. */
  closeTurn() {
    this.hear(new Float32Array(CLOSING_PAUSE_SECONDS * RATE));
  }

  say(text) {
    this.interrupt();
    const item = { type: "message", role: "user", content: [{ type: "input_text", text }] };
    this.#socket.send("conversation.item.create", { item });
    this.#socket.send("response.create");
    this.#hasAsked = true;
    if (this.#isConnected) this.#view.captions.add("user").settle(text);
    else this.unsent.push(text);
  }

  interrupt() {
    const isWriting = [...this.#replies.values()].some((reply) => !reply.isComplete);
    if (isWriting || this.#hasAsked) this.#socket.send("response.cancel");
    this.#cutShort();
    this.#view.onChange();
  }

  end() {
    this.#socket.close();
    this.#replies.forEach((reply) => reply.silence());
    this.#view.captions.settleAll();
  }

  /** Stops the sound, and has the history keep only what was heard. */
  #cutShort() {
    for (const reply of this.#replies.values()) {
      if (!reply.isUnderWay) continue;
      const [item_id, audio_end_ms] = [reply.itemId, reply.silence()];
      if (!item_id) continue;
      this.#socket.send("conversation.item.truncate", { item_id, content_index: 0, audio_end_ms });
      this.#socket.send("conversation.item.retrieve", { item_id });
    }
    this.#replies.clear();
  }

  #receive(event) {
    this.#handlers[event.type]?.(event, this.#replies.get(event.response_id));
    this.#view.onChange();
  }

  #handlers = {
    "session.created": () => {
      this.#isConnected = true;
      this.#view.onOpen();
      this.unsent.splice(0).forEach((text) => this.#view.captions.add("user").settle(text));
    },
    "session.updated": ({ session }) => {
      this.#view.notices.clear(TOPIC);
      session.warnings?.forEach((warning) => this.#view.notices.warn(warning, TOPIC));
    },
    "input_audio_buffer.speech_started": ({ item_id }) => {
      this.#isHearing = true;
      this.#cutShort();
      this.#view.captions.add("user", item_id);
    },
    "input_audio_buffer.speech_stopped": () => (this.#isHearing = false),
    "conversation.item.input_audio_transcription.delta": ({ item_id, delta }) =>
      this.#caption(item_id)?.extend(delta),
    "conversation.item.input_audio_transcription.completed": ({ item_id, transcript }) =>
      this.#caption(item_id)?.settle(transcript),
    "conversation.item.input_audio_transcription.failed": ({ item_id, error }) =>
      this.#caption(item_id)?.fail(plainly(error)),
    "response.created": ({ response }) => {
      this.#hasAsked = false;
      this.#replies.set(response.id, new Reply(this.#view.onChange));
    },
    "response.output_item.added": ({ item }, reply) => {
      if (!reply) return;
      reply.itemId = item.id;
      this.#view.captions.add("assistant", item.id);
    },
    "response.output_audio.delta": ({ delta }, reply) => reply?.play(fromBase64(delta)),
    "response.output_audio_transcript.delta": ({ item_id, delta }, reply) =>
      reply && this.#caption(item_id).extend(delta),
    "response.done": ({ response }) => this.#finish(response),
    "conversation.item.retrieved": ({ item }) =>
      this.#caption(item.id)?.cut(item.content[0]?.transcript ?? ""),
    error: ({ error }) => {
      if (HARMLESS_ERRORS.includes(error.code)) return;
      this.#view.notices.error(explained(error), TOPIC);
      noteFailure(error);
    },
  };

  #finish({ id, status, status_details, latency_ms = {}, warnings = [] }) {
    const reply = this.#replies.get(id);
    const caption = this.#caption(reply?.itemId);
    if (reply) reply.isComplete = true;
    caption?.settle();
    if (status === "failed") {
      (caption ?? this.#view.captions.add("assistant")).fail(plainly(status_details.error));
      noteFailure(status_details.error);
    }
    this.#view.notices.clear("reply");
    warnings.forEach((warning) => this.#view.notices.warn(warning, "reply"));
    const wasHeard = Number.isFinite(latency_ms.first_audio);
    if (wasHeard || status === "completed") this.#view.latency.add(latency_ms);
  }

  #caption(itemId) {
    return this.#view.captions.find(itemId);
  }
}

/** The voice was deleted elsewhere. A new list moves the menu, and the call with it, to another. */
function noteFailure({ code }) {
  if (code === "invalid_voice") refreshVoicesQuietly();
}
