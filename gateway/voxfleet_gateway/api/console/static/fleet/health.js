// The fleet's state in a few words, for the masthead.

import { fleet } from "../api/catalog.js";
import { counted } from "../ui/format.js";
import { announceRecovery } from "../ui/notices.js";

/** From the worst. */
const TONES = ["bad", "warning", "good"];

export function showHealth(element) {
  fleet.watch((state) => {
    const before = element.dataset.tone ?? "good";
    [element.textContent, element.dataset.tone] = verdict(state);
    if (TONES.indexOf(element.dataset.tone) > TONES.indexOf(before)) announceRecovery();
  });
}

/** The ready workers that take from a queue. */
export function serving(workers, { model, role }) {
  return workers.filter(
    (worker) => worker.state === "ready" && worker.role === role && worker.models.includes(model),
  );
}

function verdict({ error, status, workers, missing }) {
  if (error) return [status === 401 ? "No access" : "Unavailable", "bad"];
  if (!workers.length) return ["No workers", "bad"];
  if (missing.length) return [`${counted(missing.length, "worker")} missing`, "warning"];
  if (workers.some(({ state }) => state !== "ready")) return ["Loading models", "warning"];
  return [`${counted(workers.length, "worker")} ready`, "good"];
}
