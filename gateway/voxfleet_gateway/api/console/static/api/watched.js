/** Data from the server that parts of the page follow. They hear only of changes. */
export class Watched {
  value;
  #watchers = [];

  set(value) {
    if (JSON.stringify(value) === JSON.stringify(this.value)) return;
    this.value = value;
    this.#watchers.forEach((watcher) => watcher(value));
  }

  watch(watcher) {
    this.#watchers.push(watcher);
    if (this.value !== undefined) watcher(this.value);
  }
}
