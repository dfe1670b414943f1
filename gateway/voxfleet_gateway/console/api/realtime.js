/** A socket to /v1/realtime. Events that are sent before it opens wait their turn. */
export class RealtimeSocket {
  #socket;
  #waiting = [];

  /** `onLost` is called if the connection ends other than by `close`. */
  constructor(model, onEvent, onLost) {
    const url = new URL("v1/realtime", document.baseURI);
    url.protocol = url.protocol.replace("http", "ws");
    url.searchParams.set("model", model);
    let failure = "The server refused the call, or cannot be reached.";
    this.#socket = new WebSocket(url);
    this.#socket.onopen = () => {
      failure = "The connection closed.";
      this.#waiting.splice(0).forEach((message) => this.#socket.send(message));
    };
    this.#socket.onmessage = ({ data }) => onEvent(JSON.parse(data));
    this.#socket.onclose = ({ reason }) => onLost(new Error(reason || failure));
  }

  send(type, fields = {}) {
    const message = JSON.stringify({ type, ...fields });
    if (this.#socket.readyState === WebSocket.CONNECTING) this.#waiting.push(message);
    else if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }

  close() {
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
  }
}
