import { h } from "../ui/dom.js";
import { clock } from "../ui/format.js";

/** A word stays lit through a pause this long, so that the light does not flicker. */
const LINGER_SECONDS = 0.6;
/** A seek lands on a sample, which may be just before the time asked for. */
const SEEK_SLACK_SECONDS = 0.002;

/** Text as it arrives, and then timed lines that follow a Player and steer it. */
export class Transcript {
  element = h("div.transcript", { role: "region", "aria-label": "Transcript", tabindex: 0 });
  #player;
  #words = [];
  #lit = null;
  #line = null;

  constructor(player) {
    this.#player = player;
    player.addEventListener("time", () => this.#follow());
  }

  clear() {
    this.#words = [];
    this.#line = null;
    this.element.replaceChildren();
  }

  addDraft(text) {
    this.element.append(h("p.draft", { dir: "auto" }, text));
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** Takes a reply in verbose_json. */
  show({ segments, words = [] }) {
    this.clear();
    const remaining = words.toReversed();
    for (const segment of segments) this.element.append(this.#lineFor(segment, remaining));
    if (!segments.length) this.element.append(h("p.draft", {}, "No speech was heard."));
    this.element.scrollTop = 0;
    this.#follow();
  }

  #lineFor({ start, text, speaker }, remaining) {
    const time = clock(start);
    const onclick = () => this.#playFrom(start);
    const stamp = h("button.stamp", { "aria-label": `Play from ${time}`, onclick }, time);
    const label = speaker ? h("b.speaker", {}, speaker) : null;
    return h("div.line", {}, stamp, h("p", { dir: "auto" }, label, this.#timed(text, remaining)));
  }

  /** Words come without their spaces, which some scripts lack; the segment's text has them. */
  #timed(text, remaining) {
    const parts = [];
    while (text && remaining.length && text.trimStart().startsWith(remaining.at(-1).word)) {
      const { word, start, end } = remaining.pop();
      const element = h("span.word", { onclick: () => this.#playFrom(start) }, word);
      const at = text.indexOf(word);
      parts.push(text.slice(0, at), element);
      text = text.slice(at + word.length);
      this.#words.push({ start, end, element });
    }
    return [...parts, text];
  }

  #playFrom(seconds) {
    this.#player.seek(seconds);
    this.#player.play();
  }

  #follow() {
    const seconds = this.#player.seconds + SEEK_SLACK_SECONDS;
    const word = this.#words.findLast(({ start }) => start <= seconds);
    const lit = word && seconds < word.end + LINGER_SECONDS ? word.element : null;
    const line = word?.element.closest(".line") ?? null;
    if (line && line !== this.#line) this.#keepInView(line);
    this.#lit = moveMark(this.#lit, lit);
    this.#line = moveMark(this.#line, line);
  }

  /** A reader who has scrolled away is left there, unless playback jumps. */
  #keepInView(line) {
    const { scrollTop, clientHeight } = this.element;
    const top = line.offsetTop - scrollTop;
    const isWhole = top >= 0 && top + line.offsetHeight <= clientHeight;
    const isFar = top < 0 || top > clientHeight;
    if (isWhole || (isFar && this.#line?.nextElementSibling === line)) return;
    this.element.scrollTop = line.offsetTop - clientHeight / 4;
  }
}

function moveMark(from, to) {
  if (from !== to) {
    from?.removeAttribute("aria-current");
    to?.setAttribute("aria-current", "true");
  }
  return to;
}
