// /v1/fleet lists only the workers that still send heartbeats, so a frozen one just drops out.

/** After this long, a worker that has not returned is taken to have been stopped on purpose. */
const REMEMBERED_MS = 10 * 60_000;

const jobOf = ({ role, models }) => JSON.stringify([role, models]);

export class MissingWorkers {
  /** By id: {worker, seenAt}. */
  #known = new Map();

  /**
   * Those that this page has seen go, and one for each other role that a model lacks.
   * `waitingFor` is /readyz's: each "model role", or "model" if nothing serves it.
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
      // A restarted worker has a new id, and takes the place of the old.
      const isNew = !this.#known.has(worker.id);
      const replaced = isNew && absent().find((each) => jobOf(each.worker) === jobOf(worker));
      if (replaced) this.#known.delete(replaced.worker.id);
      this.#known.set(worker.id, { worker, seenAt: now });
    }
    for (const [id, { seenAt }] of this.#known) {
      if (now - seenAt > REMEMBERED_MS) this.#known.delete(id);
    }
    return absent().map(({ worker }) => worker);
  }
}
