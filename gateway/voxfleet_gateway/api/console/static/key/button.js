// The masthead's way to the key. A fleet without keys never shows it.

import { isRefused, key } from "../api/key.js";
import { button } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { askForKey } from "./dialog.js";

export function keyButton() {
  const look = { kind: "quiet", symbol: "key", "aria-label": "API key", "aria-haspopup": "dialog" };
  const element = button(h("span", {}, "Key"), { ...look, hidden: !key, onclick: askForKey });
  // Only a change is heard, so it asks once however many requests are refused.
  isRefused.watch((refused) => {
    if (!refused) return;
    element.hidden = false;
    askForKey();
  });
  return element;
}
