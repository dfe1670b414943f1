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
   * `unloaded` names the models that need no workers just now.
   */
  update({ workers, queues }, waitingFor, unloaded = []) {
    const gone = this.#gone(workers, unloaded);
    const covers = (model, role) => (worker) =>
      worker.models.includes(model) && (!role || worker.role === role);
    const stages = [
      ...queues.map(({ model, role }) => [model, role]),
      ...waitingFor.map((stage) => stage.split(" ")),
    ];
    const unseen = new Map();
    for (const [model, role] of stages.filter(([model]) => !unloaded.includes(model))) {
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

  #gone(workers, unloaded) {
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
    for (const { worker, seenAt } of absent()) {
      const wasStopped = worker.models.every((model) => unloaded.includes(model));
      if (wasStopped || now - seenAt > REMEMBERED_MS) this.#known.delete(worker.id);
    }
    return absent().map(({ worker }) => worker);
  }
}

/** {workers, missing, queues, onDemand}, or {error, status} while the server cannot say. */
export const fleet = new Observable();
/** {models, aliases, voices}. It has no states, so that menus are not refilled as models load. */
export const catalog = new Observable();
/** The models, with their `state`, `progress` and `error`. */
export const modelStates = new Observable();

const missingWorkers = new MissingWorkers();
/** When the catalog was last read, with the workers and the missing stages at that time. */
let last = null;
/** Requests for the voices are numbered, so that a slow reply cannot overwrite a newer one. */
let voiceRequests = 0;
let voices = { number: 0, data: [] };

const withTimeout = () => ({ signal: AbortSignal.timeout(TIMEOUT_MS) });
const get = (path) => json(path, withTimeout());

export function isStarting({ state }) {
  return state === "downloading" || state === "loading";
}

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

/** The catalog is read again at once when workers or models come, go or finish loading. */
async function poll() {
  try {
    const state = await get("v1/fleet");
    // After the workers, so that one which has just stopped is explained by its model's state.
    const listed = (await get("v1/models")).data;
    const models = listed
      .filter((model) => !model.alias_of)
      .map((model) => ({ capabilities: [], languages: [], ...model }));
    const workersKey = JSON.stringify([
      state.workers.map((each) => [each.id, each.state, each.models]),
      models.map((each) => [each.id, each.state, each.downloaded]),
    ]);
    if (workersKey !== last?.workersKey || Date.now() - last.at > CATALOG_MS) {
      const [waitingFor] = await Promise.all([readWaitingFor(), readCatalog(models, listed)]);
      // The probe also lists what is not a model, such as file descriptors.
      const isStage = (entry) => catalog.value.models.some(({ id }) => id === entry.split(" ")[0]);
      last = { workersKey, waitingFor: waitingFor.filter(isStage), at: Date.now() };
    }
    isUnauthorised.set(false);
    modelStates.set(models);
    const onDemand = models.filter(({ load }) => load === "on-demand");
    const unloaded = onDemand
      .filter((each) => each.state === "unloaded" || isStarting(each))
      .map(({ id }) => id);
    const missing = missingWorkers.update(state, last.waitingFor, unloaded);
    fleet.set({ ...state, missing, onDemand: onDemand.map((each) => each.state) });
  } catch (error) {
    const isSlow = error.name === "TimeoutError";
    // The user message for an outage points to the Fleet tab, so that tab shows the server's own.
    const reason = (error.isOutage && error.detail) || error.message;
    last = null;
    fleet.set({ error: isSlow ? "The server does not answer." : reason, status: error.status });
  }
}

async function readCatalog(withStates, listed) {
  await readVoices();
  const models = withStates.map(({ state, progress, error, ...model }) => model);
  const aliases = Object.fromEntries(listed.map(({ id, alias_of }) => [id, alias_of]));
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
