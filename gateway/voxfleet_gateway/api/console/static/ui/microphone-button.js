import { openMicrophone } from "../audio/microphone.js";
import { rms } from "../audio/pcm.js";
import { button, icon, relabel, singleClick } from "./controls.js";
import { h } from "./dom.js";

const TOPIC = "microphone";

/**
 * Turns the microphone on and off, shows its level as a ring, and explains its failures.
 * While it is on and scrolled or tabbed away, a floating indicator is shown.
 */
export class MicrophoneButton {
  element = button("", {
    onclick: singleClick(() => (this.isOn ? this.turnOff() : this.#turnOn())),
  });
  /** Shown after the label while it is on. */
  detail = h("span.clock", { "aria-hidden": "true" });
  #indicator = h("div.microphone-indicator", { role: "status" });
  #visibility = new IntersectionObserver((changes) =>
    this.#showIndicator(!changes.at(-1).isIntersecting),
  );
  #close = null;
  #opening = null;
  #labels;
  #notices;
  #listener;

  /** `labels` is [when off, when on], and `listener` has onAudio, onOff, onOn? and mayTurnOn?. */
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
    this.#visibility.disconnect();
    this.#indicator.remove();
    this.#show();
    this.#listener.onOff();
  }

  async #turnOn() {
    if (this.#listener.mayTurnOn?.() === false) return;
    this.#notices.clear(TOPIC);
    const onAudio = (block) => this.#onAudio(block);
    const opening = openMicrophone({ onAudio, onLost: (error) => this.#onLost(error) });
    this.#opening = opening;
    const close = await opening.catch((error) => this.#notices.error(error, TOPIC));
    // While the browser asks for permission, the user may have clicked again or left.
    if (!close || this.#opening !== opening) return close?.();
    this.#close = close;
    this.#visibility.observe(this.element);
    this.#show();
    this.#listener.onOn?.();
  }

  #onAudio(block) {
    this.element.style.setProperty("--level", Math.min(1, 2.5 * Math.sqrt(rms(block))));
    this.#listener.onAudio(block);
  }

  #onLost(error) {
    this.turnOff();
    this.#notices.error(error, TOPIC);
  }

  #showIndicator(isNeeded) {
    if (!isNeeded || !this.isOn) return this.#indicator.remove();
    const tab = this.element.closest("[role=tabpanel]")?.querySelector("h1").textContent;
    const off = button("Turn it off", { kind: "small", onclick: () => this.turnOff() });
    const text = tab ? `The microphone is on in ${tab}` : "The microphone is on";
    this.#indicator.replaceChildren(icon("microphone"), text, off);
    document.getElementById("indicators").append(this.#indicator);
  }

  #show() {
    relabel(this.element, this.#labels[Number(this.isOn)], this.isOn ? "stop" : "microphone");
    this.element.classList.toggle("listening", this.isOn);
    this.detail.textContent = "";
    this.element.append(this.detail);
  }
}
