// How a job stands, in words.

import { percent, roughly } from "../ui/format.js";

export function progressOf({ status, progress, remaining_seconds, waiting_for }) {
  if (waiting_for) return `Waiting for ${waiting_for}`;
  if (status === "queued") return "Waiting its turn";
  const done = percent(progress);
  return remaining_seconds ? `${done}, about ${roughly(remaining_seconds)} left` : done;
}

/** A job that is damaged, or whose file came without a name, has only its id. */
export function titleOf({ id, name }) {
  return name || id;
}
