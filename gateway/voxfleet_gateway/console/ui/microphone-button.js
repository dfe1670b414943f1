import { openMicrophone } from "../audio/microphone.js";
import { loudness } from "../audio/pcm.js";
import { button, relabel } from "./controls.js";
import { h } from "./dom.js";

/** Turns the microphone on and off, shows its level as a ring, and explains its failures. */
export class MicrophoneButton {
  element = button("", { onclick: () => (this.isOn ? this.turnOff() : this.#turnOn()) });
  /** Shown after the label while it is on. */
  detail = h("span.clock", { "aria-hidden": "true" });
  #close = null;
  #opening = null;
  #labels;
  #notices;
  #listener;

  /** `labels` is [when off, when on], and `listener` has onSound, onOff and perhaps onOn. */
  constructor(labels, notices, listener) {
    this.#labels = labels;
    this.#notices = notices;
    this.#listener = listener;
    this.#show();
  }

  get isOn() {
    return Boolean(this.#close);
  }

  turnOff() {
    this.#opening = null;
    if (!this.isOn) return;
    this.#close();
    this.#close = null;
    this.#show();
    this.#listener.onOff();
  }

  async #turnOn() {
    this.#notices.clear();
    const onSound = (block) => this.#hear(block);
    const opening = openMicrophone({ onSound, onLost: (error) => this.#lose(error) });
    this.#opening = opening;
    const close = await opening.catch((error) => this.#notices.error(error));
    // While the browser asks for permission, the user may have clicked again or left.
    if (!close || this.#opening !== opening) return close?.();
    this.#close = close;
    this.#show();
    this.#listener.onOn?.();
  }

  #hear(block) {
    this.element.style.setProperty("--level", Math.min(1, 2.5 * Math.sqrt(loudness(block))));
    this.#listener.onSound(block);
  }

  #lose(error) {
    this.turnOff();
    this.#notices.error(error);
  }

  #show() {
    relabel(this.element, this.#labels[Number(this.isOn)], this.isOn ? "stop" : "microphone");
    this.element.classList.toggle("listening", this.isOn);
    this.detail.textContent = "";
    this.element.append(this.detail);
  }
}
