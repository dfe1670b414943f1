import { fleet, isStarting, modelStates } from "./catalog.js";
import { json, outageError, postJson } from "./http.js";
import { key } from "./key.js";

const SECRET_SECONDS = 60;
/** The close codes of a call that is refused. An error event has already said why. */
const REFUSED = [1008, 1013];
/**
 * A dead connection stays open for minutes, and a page cannot send a ping. So when idle it cancels
 * a response that does not exist, which changes nothing and is always answered.
 */
const PROBE = ["response.cancel", { event_id: "ping", response_id: "ping" }];
/** Idle time is counted in ticks, so that a suspended laptop or a busy page is not taken for it. */
const TICK_MS = 2000;
const [PROBE_TICKS, STALLED_TICKS, DEAD_TICKS] = [2, 4, 15];

/** A WebSocket to /v1/realtime. Events that are sent before it opens are queued. */
export class RealtimeSocket {
  #socket = null;
  #queue = [];
  #closing = new AbortController();
  #idleTicks = 0;
  #timer;
  #listener;

  /**
   * `listener` has onEvent, onStall and onLost. The last is called if the connection ends other
   * than by `close`, with any error to show.
   */
  constructor(model, listener) {
    const { signal } = this.#closing;
    this.#listener = listener;
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
    this.#open(model).catch((error) => signal.aborted || listener.onLost(error));
  }

  /** Whether the server has left a probe unanswered. It may yet recover. */
  get isStalled() {
    return this.#idleTicks >= STALLED_TICKS;
  }

  send(type, fields = {}) {
    const message = JSON.stringify({ type, ...fields });
    const state = this.#socket?.readyState ?? WebSocket.CONNECTING;
    if (state === WebSocket.CONNECTING) this.#queue.push(message);
    else if (state === WebSocket.OPEN) this.#socket.send(message);
  }

  close() {
    clearInterval(this.#timer);
    this.#closing.abort();
    if (!this.#socket) return;
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
  }

  async #open(model) {
    const protocols = key ? await protocolsWithSecret(model, this.#closing.signal) : [];
    let failure = "The server refused the call, or cannot be reached.";
    this.#socket = new WebSocket(addressFor(model), protocols);
    this.#socket.onopen = () => {
      failure = "The connection closed.";
      this.#queue.splice(0).forEach((message) => this.#socket.send(message));
    };
    this.#socket.onmessage = ({ data }) => {
      this.#idleTicks = 0;
      this.#listener.onEvent(JSON.parse(data));
    };
    this.#socket.onclose = ({ code }) =>
      this.#listener.onLost(REFUSED.includes(code) ? null : outageError(failure));
  }

  #tick() {
    // A server that is fetching a model for the call answers the page's polls, but not the probe.
    const isLoading = !fleet.value?.error && modelStates.value?.some(isStarting);
    if (isLoading && this.#idleTicks === PROBE_TICKS) return;
    const ticks = ++this.#idleTicks;
    if (ticks === PROBE_TICKS) this.send(...PROBE);
    if (ticks === STALLED_TICKS) this.#listener.onStall();
    if (ticks === DEAD_TICKS) this.#listener.onLost(outageError("The server stopped answering."));
  }
}

function addressFor(model) {
  const url = new URL("v1/realtime", document.baseURI);
  url.protocol = url.protocol.replace("http", "ws");
  url.searchParams.set("model", model);
  return url;
}

/** A socket takes no headers, and a key may hold characters that a subprotocol cannot. */
async function protocolsWithSecret(model, signal) {
  const fields = { session: { model }, expires_after: { seconds: SECRET_SECONDS } };
  const secret = await json("v1/realtime/client_secrets", postJson(fields, signal));
  return ["realtime", `openai-insecure-api-key.${secret.value}`];
}
