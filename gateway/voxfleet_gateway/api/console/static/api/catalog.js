// Polls the server for its workers, models and voices.

import { json } from "./http.js";
import { isUnauthorised } from "./key.js";
import { Observable } from "./observable.js";

/** After this long, a worker that has not returned is taken to have been stopped on purpose. */
const REMEMBERED_MS = 10 * 60_000;
const POLL_MS = 2000;
/** Other clients make and delete voices, and nothing announces it. */
const CATALOG_MS = 10_000;
const TIMEOUT_MS = 15_000;

const stageOf = ({ role, models }) => JSON.stringify([role, models]);

/** /v1/fleet lists only workers that still send heartbeats, so a frozen one just drops out. */
export class MissingWorkers {
  /** By id: {worker, seenAt}. */
  #known = new Map();

  /**
   * Returns the workers that this page saw disappear, and one for each other role that a model
   * lacks. Each of /readyz's `waitingFor` is "model role", or "model" if nothing serves it.
   */
  update({ workers, queues }, waitingFor) {
    const gone = this.#gone(workers);
    const covers = (model, role) => (worker) =>
      worker.models.includes(model) && (!role || worker.role === role);
    const stages = [
      ...queues.map(({ model, role }) => [model, role]),
      ...waitingFor.map((stage) => stage.split(" ")),
    ];
    const unseen = new Map();
    for (const [model, role] of stages) {
      if ([...workers, ...gone, ...unseen.values()].some(covers(model, role))) continue;
      const key = role ?? model;
      unseen.set(key, { role, models: [...(unseen.get(key)?.models ?? []), model] });
    }
    return [...gone, ...unseen.values()].map(({ role, models, host, pid }) => ({
      role,
      models,
      host,
      pid,
    }));
  }

  #gone(workers) {
    const now = Date.now();
    const absent = () =>
      [...this.#known.values()].filter(({ worker }) => !workers.some(({ id }) => id === worker.id));
    for (const worker of workers) {
      // A restarted worker has a new id, and replaces the old one.
      const isNew = !this.#known.has(worker.id);
      const replaced = isNew && absent().find((each) => stageOf(each.worker) === stageOf(worker));
      if (replaced) this.#known.delete(replaced.worker.id);
      this.#known.set(worker.id, { worker, seenAt: now });
    }
    for (const [id, { seenAt }] of this.#known) {
      if (now - seenAt > REMEMBERED_MS) this.#known.delete(id);
    }
    return absent().map(({ worker }) => worker);
  }
}

/** {workers, missing, queues}, or {error, status} while the server cannot say. */
export const fleet = new Observable();
/** {models, aliases, voices}. Each model also says whether it `clones`. */
export const catalog = new Observable();

const missingWorkers = new MissingWorkers();
/** When the catalog was last read, with the workers and the missing stages at that time. */
let last = null;
/** Requests for the voices are numbered, so that a slow reply cannot overwrite a newer one. */
let voiceRequests = 0;
let voices = { number: 0, data: [] };

const withTimeout = () => ({ signal: AbortSignal.timeout(TIMEOUT_MS) });
const get = (path) => json(path, withTimeout());

export async function watchFleet() {
  if (!document.hidden || !last) await poll();
  setTimeout(watchFleet, POLL_MS);
}

export async function refreshVoices() {
  await readVoices();
  if (catalog.value) catalog.set({ ...catalog.value, voices: voices.data });
}

/** For callers that need no error notice: the next poll shows the failure, or recovers from it. */
export function tryRefreshVoices() {
  return refreshVoices().catch(() => {});
}

/** The catalog is read again at once when workers come, go or finish loading. */
async function poll() {
  try {
    const state = await get("v1/fleet");
    const workersKey = JSON.stringify(
      state.workers.map((each) => [each.id, each.state, each.models]),
    );
    if (workersKey !== last?.workersKey || Date.now() - last.at > CATALOG_MS) {
      const [waitingFor] = await Promise.all([readWaitingFor(), readCatalog(state.queues)]);
      // The probe also lists what is not a model, such as file descriptors.
      const isStage = (entry) => catalog.value.models.some(({ id }) => id === entry.split(" ")[0]);
      last = { workersKey, waitingFor: waitingFor.filter(isStage), at: Date.now() };
    }
    isUnauthorised.set(false);
    fleet.set({ ...state, missing: missingWorkers.update(state, last.waitingFor) });
  } catch (error) {
    const isSlow = error.name === "TimeoutError";
    // The user message for an outage points to the Fleet tab, so that tab shows the server's own.
    const reason = (error.isOutage && error.detail) || error.message;
    last = null;
    fleet.set({ error: isSlow ? "The server does not answer." : reason, status: error.status });
  }
}

async function readCatalog(queues) {
  const [listed] = await Promise.all([get("v1/models"), readVoices()]);
  const cloners = queues.filter(({ role }) => role === "speech-tokens").map(({ model }) => model);
  const models = listed.data
    .filter((model) => !model.alias_of)
    .map((model) => ({ capabilities: [], languages: [], ...model }))
    .map((model) => ({ ...model, clones: cloners.includes(model.id) }));
  const aliases = Object.fromEntries(listed.data.map(({ id, alias_of }) => [id, alias_of]));
  catalog.set({ models, aliases, voices: voices.data });
}

async function readVoices() {
  const number = ++voiceRequests;
  const { data } = await get("v1/audio/voices");
  if (number > voices.number) voices = { number, data };
}

/** The list comes with a 503. A proxy may hide the probe, and the page can do without it. */
async function readWaitingFor() {
  try {
    return (await (await fetch("readyz", withTimeout())).json()).waiting_for ?? [];
  } catch {
    return [];
  }
}
