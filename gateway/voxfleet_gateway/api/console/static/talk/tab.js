import { button, card, emptyState, field, workspace } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { MicrophoneButton } from "../ui/microphone-button.js";
import { ModelProgress } from "../ui/model-progress.js";
import { guardUnsaved } from "../ui/navigation.js";
import { Notices } from "../ui/notices.js";
import { modelPicker, voicePicker } from "../ui/pickers.js";
import { Call } from "./call.js";
import { Captions } from "./captions.js";
import { Latency } from "./latency.js";

const INSTRUCTIONS = "You are a friendly voice assistant. Answer in one or two short sentences.";
const STATES = {
  off: "Not connected",
  connecting: "Connecting",
  stalled: "The server is not answering",
  idle: "Microphone off",
  listening: "Listening",
  userSpeaking: "Hearing you",
  thinking: "Thinking",
  speaking: "Speaking",
};

export default {
  id: "talk",
  title: "Talk",
  summary: "A live conversation. Speak over a reply to interrupt it.",
  route: "WebSocket /v1/realtime",
  build: () => new TalkTab().element,
};

class TalkTab {
  #call = null;
  #notices = new Notices();
  /** A call uses models of every kind. */
  #models = new ModelProgress(() => true);
  #captions = new Captions();
  #latency = new Latency();
  #state = h("h2.title.state");
  #empty = emptyState("talk", "Say something", "Turn on the microphone, or type a message below.");
  #model = modelPicker("chat", "gpt-audio");
  #voice = voicePicker(null, (name) => this.#warnOfLostVoice(name));
  #message = h("input", { type: "text", "aria-label": "Message", dir: "auto" });
  #instructions = h("textarea", { rows: 3, dir: "auto" }, INSTRUCTIONS);
  #interrupt = button("Interrupt", { onclick: () => this.#call.interrupt() });
  #hangUp = button("End call", { onclick: () => this.#end() });
  #microphone = new MicrophoneButton(["Start talking", "Mute"], this.#notices, {
    onOn: () => this.#connect(),
    onAudio: (block) => this.#call?.sendAudio(block),
    onOff: () => this.#mute(),
  });

  constructor() {
    const controls = h("div.row", {}, this.#interrupt, this.#hangUp, this.#microphone.element);
    // The other two buttons disappear once pressed, which would lose the keyboard focus.
    controls.onclick = () => this.#microphone.element.focus();
    const stage = h(
      "div.card.stage",
      {},
      h("div.toolbar", {}, this.#state, controls),
      h("div.activity", {}, this.#models.element, this.#notices.element),
      this.#empty,
      this.#captions.element,
      this.#composer(),
    );
    const settings = card(
      "Settings",
      field("Model", this.#model),
      field("Voice", this.#voice),
      field("Instructions", this.#instructions),
    );
    // A caller who edits and then speaks never leaves the field.
    this.#instructions.oninput = () => this.#configure();
    this.#voice.onchange = () => {
      this.#notices.clear("voice");
      this.#configure();
    };
    guardUnsaved(() => (this.#captions.isEmpty ? [] : ["the conversation in Talk"]));
    this.element = workspace(stage, card("Latency", this.#latency.element), settings);
    this.#microphone.element.classList.add("primary");
    this.#captions.element.hidden = true;
    this.#showState();
  }

  #composer() {
    const input = this.#message;
    input.placeholder = "Type a message";
    const onsubmit = (event) => {
      event.preventDefault();
      if (!input.value.trim()) return;
      this.#notices.clear();
      this.#connect();
      this.#call.sendText(input.value);
      input.value = "";
    };
    const send = button("Send", { symbol: "send", type: "submit" });
    return h("form.toolbar.footer.composer", { onsubmit }, input, send);
  }

  #connect() {
    if (!this.#call) this.#begin();
    this.#showState();
  }

  #begin() {
    this.#notices.clear();
    this.#call = new Call(this.#model.value, {
      captions: this.#captions,
      latency: this.#latency,
      notices: this.#notices,
      onOpen: () => this.#showNewCall(),
      onChange: () => this.#showState(),
      onLost: (error) => this.#end(error),
    });
    this.#configure();
  }

  #showNewCall() {
    this.#captions.beginCall();
    this.#latency.clear();
    this.#empty.hidden = true;
    this.#captions.element.hidden = false;
  }

  #warnOfLostVoice(name) {
    const next = this.#voice.selectedOptions[0]?.text ?? "no other";
    const message = `The voice “${name}” is no longer available, so ${next} takes its place.`;
    this.#notices.warn({ message }, "voice");
  }

  #configure() {
    const voice = this.#voice.value || undefined;
    this.#call?.configure({ instructions: this.#instructions.value, voice });
  }

  #mute() {
    this.#call?.closeTurn();
    this.#showState();
  }

  #end(error) {
    this.#call.end();
    this.#message.value = [...this.#call.unsent, this.#message.value].join(" ").trim();
    this.#call = null;
    this.#microphone.turnOff();
    if (error) this.#notices.error(error);
    this.#showState();
  }

  #showState() {
    let state = this.#call?.state ?? "off";
    if (state === "idle" && this.#microphone.isOn) state = "listening";
    if (this.#state.dataset.state === state) return;
    this.#state.dataset.state = state;
    this.#state.textContent = STATES[state];
    this.#models.isWaiting = Boolean(this.#call);
    this.#model.disabled = Boolean(this.#call);
    this.#hangUp.hidden = this.#interrupt.hidden = !this.#call;
    this.#interrupt.disabled = state !== "thinking" && state !== "speaking";
  }
}
