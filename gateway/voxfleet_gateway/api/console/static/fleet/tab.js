import { fleet, modelStates } from "../api/catalog.js";
import { humanise } from "../api/messages.js";
import { badge, facts, table } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { percent, pluralise } from "../ui/format.js";
import { Notices, announceRecovery } from "../ui/notices.js";

export default {
  id: "fleet",
  title: "Fleet",
  summary: "The workers, and the work that waits for them.",
  route: "GET /v1/fleet",
  build,
};

/** From worst to best. */
const TONES = ["bad", "warning", "good"];
const STATE_TONES = { ready: "good", loading: "warning" };
const MODEL_TONES = {
  loaded: "good",
  downloading: "warning",
  loading: "warning",
  failed: "bad",
  offline: "bad",
};

/** A missing worker has only its models, and perhaps a role and a process. */
const WORKER_COLUMNS = {
  Role: ({ role }) => role ?? "any",
  State: ({ state = "not answering" }) => badge(state, STATE_TONES[state] ?? "bad"),
  Models: ({ models, variants = {} }) =>
    models.map((name) => h("div", {}, name, " ", h("small", {}, variants[name]))),
  Process: ({ host, pid }) => host && h("code", {}, `${host}:${pid}`),
  "In flight": ({ in_flight }) => in_flight,
};

const QUEUE_COLUMNS = {
  Model: ({ model }) => model,
  Role: ({ role }) => role,
  Workers: ({ workers }) => workers || badge("none ready", "bad"),
  Live: ({ live }) => depth(live),
  Request: ({ request }) => depth(request),
  Background: ({ background }) => depth(background),
};

const MODEL_COLUMNS = {
  Name: ({ id }) => id,
  State: ({ state, progress, error }) => [
    badge(progress ? `${state}, ${percent(progress)}` : state, MODEL_TONES[state]),
    error && h("p.model-error", {}, error),
  ],
  Loaded: ({ load }) => load.replace("-", " "),
  Family: ({ family }) => family,
  Source: ({ source }) => source && h("code", {}, source),
  Capabilities: ({ capabilities }) => capabilities.map(humanise).join(", "),
};

function build() {
  const notices = new Notices();
  const totals = h("div.totals");
  const workers = table("Workers", WORKER_COLUMNS);
  const queues = table("Queues", QUEUE_COLUMNS);
  const models = table("Models", MODEL_COLUMNS);
  const figures = h(
    "div.stack.figures",
    {},
    totals,
    models.element,
    workers.element,
    queues.element,
  );
  modelStates.subscribe(models.show);
  fleet.subscribe((state) => {
    notices.clear();
    figures.classList.toggle("stale", Boolean(state.error));
    if (state.error) return notices.error(new Error(`${state.error} The console keeps trying.`));
    totals.replaceChildren(facts(totalsOf(state)));
    workers.show([...state.missing, ...state.workers]);
    queues.show(stagesOf(state));
  });
  return h("div.stack", {}, notices.element, figures);
}

function totalsOf({ workers, missing, queues }) {
  const sum = (name) => queues.reduce((total, queue) => total + queue[name], 0);
  const ready = workers.filter(({ state }) => state === "ready");
  return [
    ["Workers ready", `${ready.length} of ${workers.length + missing.length}`],
    ["Hosts", new Set(workers.map(({ host }) => host)).size],
    ["Tasks running", sum("running")],
    ["Tasks waiting", sum("waiting")],
  ];
}

/** One row for each role of each model, with its queues under their priorities. */
function stagesOf({ workers, queues }) {
  const stages = new Map();
  for (const queue of queues) {
    const { model, role, priority } = queue;
    const key = `${role} ${model}`;
    const stage = stages.get(key) ?? { model, role, workers: readyWorkers(workers, queue).length };
    stages.set(key, { ...stage, [priority]: queue });
  }
  return [...stages.values()];
}

function depth({ running, waiting }) {
  if (!running && !waiting) return h("span.note", {}, "idle");
  return badge(`${running} running, ${waiting} waiting`, waiting ? "warning" : "good");
}

/** Shows the fleet's state in a few words, in the page's header. */
export function showHealth(element) {
  fleet.subscribe((state) => {
    const before = element.dataset.tone ?? "good";
    [element.textContent, element.dataset.tone] = summariseHealth(state);
    if (TONES.indexOf(element.dataset.tone) > TONES.indexOf(before)) announceRecovery();
  });
}

/** The ready workers that consume a queue. */
function readyWorkers(workers, { model, role }) {
  return workers.filter(
    (worker) => worker.state === "ready" && worker.role === role && worker.models.includes(model),
  );
}

function summariseHealth({ error, status, workers, missing, onDemand }) {
  if (error) return [status === 401 ? "No access" : "Unavailable", "bad"];
  const count = (...states) => onDemand.filter((state) => states.includes(state)).length;
  if (count("failed")) return [`${pluralise(count("failed"), "model")} failed`, "warning"];
  if (!workers.length && count("offline") === onDemand.length) return ["No workers", "bad"];
  if (missing.length) return [`${pluralise(missing.length, "worker")} missing`, "warning"];
  if (count("downloading")) return ["Downloading models", "warning"];
  const isLoading = count("loading") || workers.some(({ state }) => state !== "ready");
  if (isLoading) return ["Loading models", "warning"];
  if (!workers.length) return ["Ready on demand", "good"];
  return [`${pluralise(workers.length, "worker")} ready`, "good"];
}
