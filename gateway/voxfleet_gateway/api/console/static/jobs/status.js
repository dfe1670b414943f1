// How a job stands, in words.

import { percent, roughly } from "../ui/format.js";

const AWAITED = {
  workers: "Waiting for its model",
  disk: "Waiting for room on the server",
  storage: "Waiting for the server's storage",
};

export function progressOf({ status, progress, remaining_seconds, waiting_for }) {
  if (waiting_for) return AWAITED[waiting_for] ?? "Waiting";
  if (status === "queued") return "Waiting its turn";
  const done = percent(progress);
  return remaining_seconds ? `${done}, about ${roughly(remaining_seconds)} left` : done;
}

/** For a job that Cancel reached too late. */
export function tooLate(job) {
  return { message: `“${titleOf(job)}” had already ended, so it was not cancelled.` };
}

/** A job that is damaged, or whose file came without a name, has only its id. */
export function titleOf({ id, name }) {
  return name || id;
}
