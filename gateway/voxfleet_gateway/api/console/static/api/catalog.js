// What the server has now: workers, models and voices.

import { json } from "./http.js";
import { isRefused } from "./key.js";
import { MissingWorkers } from "./missing-workers.js";
import { Watched } from "./watched.js";

const POLL_MS = 2000;
/** Other clients make and delete voices, and nothing announces it. */
const CATALOG_MS = 10_000;
const PATIENCE_MS = 15_000;

/** {workers, missing, queues}, or {error, status} while the server cannot say. */
export const fleet = new Watched();
/** {models, aliases, voices}. Each model also says whether it `clones`. */
export const catalog = new Watched();

const missingWorkers = new MissingWorkers();
/** When the catalog was last read, and the workers and the stages that were lacking then. */
let last = null;
/** Lists of voices are numbered as they are asked for, so a slow one cannot undo a newer. */
let voicesAsked = 0;
let voices = { number: 0, data: [] };

const patience = () => ({ signal: AbortSignal.timeout(PATIENCE_MS) });
const get = (path) => json(path, patience());

export async function watchFleet() {
  if (!document.hidden || !last) await poll();
  setTimeout(watchFleet, POLL_MS);
}

export async function refreshVoices() {
  await readVoices();
  if (catalog.value) catalog.set({ ...catalog.value, voices: voices.data });
}

/** For where a failure needs no notice of its own: the next poll shows it, or mends it. */
export function refreshVoicesQuietly() {
  return refreshVoices().catch(() => {});
}

/** The catalog is read again at once when workers come, go or finish loading. */
async function poll() {
  try {
    const state = await get("v1/fleet");
    const roster = JSON.stringify(state.workers.map((each) => [each.id, each.state, each.models]));
    if (roster !== last?.roster || Date.now() - last.at > CATALOG_MS) {
      const [waitingFor] = await Promise.all([readWaitingFor(), readCatalog(state.queues)]);
      // The probe also lists what is not a model, such as file descriptors.
      const isStage = (entry) => catalog.value.models.some(({ id }) => id === entry.split(" ")[0]);
      last = { roster, waitingFor: waitingFor.filter(isStage), at: Date.now() };
    }
    isRefused.set(false);
    fleet.set({ ...state, missing: missingWorkers.update(state, last.waitingFor) });
  } catch (error) {
    const isSlow = error.name === "TimeoutError";
    // The plain wording of an outage points to the Fleet tab, so there the server's own is shown.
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
  const number = ++voicesAsked;
  const { data } = await get("v1/audio/voices");
  if (number > voices.number) voices = { number, data };
}

/** The list comes with a 503. A proxy may hide the probe, and the page can do without it. */
async function readWaitingFor() {
  try {
    return (await (await fetch("readyz", patience())).json()).waiting_for ?? [];
  } catch {
    return [];
  }
}
