// The dialog that takes, changes or forgets the API key, and the button that opens it.

import { isKeyValid } from "../api/http.js";
import { isUnauthorised, key, replaceKey } from "../api/key.js";
import { Activity } from "./activity.js";
import { button, field } from "./controls.js";
import { h } from "./dom.js";
import { unsaved } from "./navigation.js";

const TITLE = "API key";
const NEEDED = "This server needs a key. Whoever runs it can give you one.";
const IN_USE = "This tab has a key. Changing or forgetting it ends any upload or call.";
const REVOKED = "The server no longer accepts this tab's key.";
const WRONG = "The server does not accept that key.";
const KEPT = "The browser keeps it for this tab only.";

let isOpen = false;

function askForKey() {
  if (isOpen) return;
  isOpen = true;
  const activity = new Activity();
  const input = h("input", { type: "password", required: true, autocomplete: "off" });

  function onsubmit(event) {
    event.preventDefault();
    input.select();
    activity.run("Checking the key", async (signal) => {
      const candidate = input.value.trim();
      if (!(await isKeyValid(candidate, signal))) throw new Error(WRONG);
      replaceKey(candidate);
    });
  }

  function onclose() {
    isOpen = false;
    activity.cancel();
    dialog.remove();
  }

  const actions = h(
    "div.row",
    {},
    key && button("Forget key", { onclick: () => replaceKey(null) }),
    button("Close", { onclick: () => dialog.close() }),
    button("Use key", { kind: "primary", type: "submit" }),
  );
  const loss = unsaved();
  const warning = `A change of key discards ${loss}.`;
  const caution = loss ? h("p.notice", { "data-tone": "warning" }, warning) : null;
  const reason = h("p", { id: "key-reason" }, reasonForAsking());
  const entry = field(key ? "New key" : "Key", input, KEPT);
  const parts = [reason, caution, entry, activity.element, actions];
  input.oninput = () => activity.notices.clear();
  const form = h("form.stack", { onsubmit }, h("h2", {}, TITLE), parts);
  const attributes = { "aria-label": TITLE, "aria-describedby": reason.id, onclose };
  const dialog = h("dialog.card", attributes, form);
  document.body.append(dialog);
  dialog.showModal();
}

function reasonForAsking() {
  if (!key) return NEEDED;
  return isUnauthorised.value ? REVOKED : IN_USE;
}

/** For the page's header. A fleet without keys never shows it. */
export function keyButton() {
  const look = { kind: "quiet", symbol: "key", "aria-label": "API key", "aria-haspopup": "dialog" };
  const element = button(h("span", {}, "Key"), { ...look, hidden: !key, onclick: askForKey });
  // Only changes are published, so it asks once however many requests are rejected.
  isUnauthorised.subscribe((refused) => {
    if (!refused) return;
    element.hidden = false;
    askForKey();
  });
  return element;
}
