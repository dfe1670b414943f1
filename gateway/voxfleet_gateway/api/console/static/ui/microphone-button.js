import { openMicrophone } from "../audio/microphone.js";
import { loudness } from "../audio/pcm.js";
import { button, relabel, singleClick } from "./controls.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

const TOPIC = "microphone";

/**
 * Turns the microphone on and off, shows its level as a ring, and explains its failures.
 * While it is on and out of sight, a sign stands in for it.
 */
export class MicrophoneButton {
  element = button("", {
    onclick: singleClick(() => (this.isOn ? this.turnOff() : this.#turnOn())),
  });
  /** Shown after the label while it is on. */
  detail = h("span.clock", { "aria-hidden": "true" });
  #sign = h("div.microphone-sign", { role: "status" });
  #sight = new IntersectionObserver((changes) => this.#showSign(!changes.at(-1).isIntersecting));
  #close = null;
  #opening = null;
  #labels;
  #notices;
  #listener;

  /** `labels` is [when off, when on], and `listener` has onSound, onOff, onOn? and mayTurnOn?. */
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
    this.#sight.disconnect();
    this.#sign.remove();
    this.#show();
    this.#listener.onOff();
  }

  async #turnOn() {
    if (this.#listener.mayTurnOn?.() === false) return;
    this.#notices.clear(TOPIC);
    const onSound = (block) => this.#hear(block);
    const opening = openMicrophone({ onSound, onLost: (error) => this.#lose(error) });
    this.#opening = opening;
    const close = await opening.catch((error) => this.#notices.error(error, TOPIC));
    // While the browser asks for permission, the user may have clicked again or left.
    if (!close || this.#opening !== opening) return close?.();
    this.#close = close;
    this.#sight.observe(this.element);
    this.#show();
    this.#listener.onOn?.();
  }

  #hear(block) {
    this.element.style.setProperty("--level", Math.min(1, 2.5 * Math.sqrt(loudness(block))));
    this.#listener.onSound(block);
  }

  #lose(error) {
    this.turnOff();
    this.#notices.error(error, TOPIC);
  }

  #showSign(isNeeded) {
    if (!isNeeded || !this.isOn) return this.#sign.remove();
    const tab = this.element.closest("[role=tabpanel]")?.querySelector("h1").textContent;
    const off = button("Turn it off", { kind: "small", onclick: () => this.turnOff() });
    const text = tab ? `The microphone is on in ${tab}` : "The microphone is on";
    this.#sign.replaceChildren(icon("microphone"), text, off);
    document.getElementById("signs").append(this.#sign);
  }

  #show() {
    relabel(this.element, this.#labels[Number(this.isOn)], this.isOn ? "stop" : "microphone");
    this.element.classList.toggle("listening", this.isOn);
    this.detail.textContent = "";
    this.element.append(this.detail);
  }
}
