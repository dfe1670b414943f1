/** As many as speakers.css has. */
const COLOURS = 8;

/** The speakers of a transcript, in the order that they first speak. A new name fires "change". */
export class Cast extends EventTarget {
  #names;
  #store;

  /** `store(label, name)` resolves to all the names. Without it they cannot be changed. */
  constructor(lines, names, store) {
    super();
    this.labels = [...new Set(lines.map(({ speaker }) => speaker).filter(Boolean))];
    this.#names = new Map(Object.entries(names));
    this.#store = store;
  }

  get canRename() {
    return Boolean(this.#store);
  }

  nameOf(label) {
    return this.#names.get(label) ?? spelledOut(label);
  }

  colourOf(label) {
    return this.labels.indexOf(label) % COLOURS;
  }

  /** An empty name brings the label back. */
  async rename(label, name) {
    this.#names = new Map(Object.entries(await this.#store(label, name.trim() || null)));
    this.dispatchEvent(new Event("change"));
  }
}

/** A known speaker's label is a name already. */
function spelledOut(label) {
  return /^([A-Z]{1,2}|S\d+)$/.test(label) ? `Speaker ${label}` : label;
}
