/** A value from the server that parts of the page subscribe to. Only changes are published. */
export class Observable {
  value;
  #subscribers = [];

  set(value) {
    if (JSON.stringify(value) === JSON.stringify(this.value)) return;
    this.value = value;
    this.#subscribers.forEach((subscriber) => subscriber(value));
  }

  subscribe(subscriber) {
    this.#subscribers.push(subscriber);
    if (this.value !== undefined) subscriber(this.value);
  }
}
