// The dialog that takes, changes or forgets the API key.

import { accepts } from "../api/http.js";
import { isRefused, key, replaceKey } from "../api/key.js";
import { Activity } from "../ui/activity.js";
import { button, field } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { unsaved } from "../ui/unsaved.js";

const TITLE = "API key";
const NEEDED = "This server needs a key. Whoever runs it can give you one.";
const IN_USE = "This tab has a key. Changing or forgetting it ends any upload or call.";
const REVOKED = "The server no longer accepts this tab's key.";
const WRONG = "The server does not accept that key.";
const KEPT = "The browser keeps it for this tab only.";

let isOpen = false;

export function askForKey() {
  if (isOpen) return;
  isOpen = true;
  const activity = new Activity();
  const input = h("input", { type: "password", required: true, autocomplete: "off" });

  function onsubmit(event) {
    event.preventDefault();
    input.select();
    activity.run("Checking the key", async (signal) => {
      const candidate = input.value.trim();
      if (!(await accepts(candidate, signal))) throw new Error(WRONG);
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
  const reason = h("p", { id: "key-reason" }, situation());
  const entry = field(key ? "New key" : "Key", input, KEPT);
  const parts = [reason, caution, entry, activity.element, actions];
  input.oninput = () => activity.notices.clear();
  const form = h("form.stack", { onsubmit }, h("h2", {}, TITLE), parts);
  const attributes = { "aria-label": TITLE, "aria-describedby": reason.id, onclose };
  const dialog = h("dialog.card", attributes, form);
  document.body.append(dialog);
  dialog.showModal();
}

function situation() {
  if (!key) return NEEDED;
  return isRefused.value ? REVOKED : IN_USE;
}
