// Menus that follow the catalog, and keep the user's choice while it is still offered.

import { catalog } from "../api/catalog.js";
import { h } from "./dom.js";
import { languageName } from "./format.js";

/** Kokoro's voices are named by accent and gender, as in af_bella. */
const KOKORO_NAME = /^([a-z])([fm])_[a-z]+$/;
const KOKORO_REGIONS = { a: "US", b: "GB", p: "BR" };

/** The models with a capability. It starts on the one that `alias` means. */
export function modelPicker(capability, alias) {
  const select = h("select");
  catalog.subscribe(({ models, aliases }) => {
    const capable = models.filter((model) => model.capabilities.includes(capability));
    const options = capable.filter((model) => !lacksVoices(model)).map(({ id }) => option(id, id));
    // The server answers the alias with the reason why there is none.
    const fallback = option(alias, `No ${capability} model is ready`);
    refill(select, options.length ? options : [fallback], aliases[alias]);
  });
  return select;
}

export function languagePicker(models) {
  const select = h("select");
  follow(models, (model) => {
    const options = (model?.languages ?? []).map((code) => option(code, languageName(code)));
    options.sort((a, b) => a.text.localeCompare(b.text));
    refill(select, [option("", "Detect"), ...options], "");
  });
  return select;
}

/**
 * The voices of the model chosen in `models`; without that menu, those of every model.
 * `onGone(name)` is called when the chosen voice has been replaced by another.
 */
export function voicePicker(models, onGone) {
  const select = h("select");
  follow(models, (model) => {
    const speakers = model ? [model] : catalog.value.models;
    const groups = new Map();
    for (const voice of catalog.value.voices.filter((each) => canUse(speakers, each))) {
      const label = groupOf(voice);
      if (!groups.has(label)) groups.set(label, h("optgroup", { label }));
      groups.get(label).append(option(voice.id, labelOf(voice)));
    }
    const [chosen] = select.selectedOptions;
    refill(select, [...groups.values()], "alloy");
    if (chosen && chosen.value !== select.value) onGone?.(chosen.text);
  });
  return select;
}

/** Whether it is a speech model whose voices the server was refused. Its download lists them. */
export function lacksVoices({ id, capabilities, clones_voices, downloaded = true }) {
  const hasVoices = clones_voices || catalog.value.voices.some((voice) => voice.model === id);
  return capabilities.includes("speech") && downloaded && !hasVoices;
}

export function isCloned(voice) {
  return voice.type === "audio_sample";
}

export function choose(select, value) {
  select.value = value;
  select.dispatchEvent(new Event("change", { bubbles: true }));
}

function canUse(models, voice) {
  if (isCloned(voice)) return models.some((model) => model.clones_voices);
  return !voice.model || models.some((model) => model.id === voice.model);
}

function groupOf(voice) {
  if (isCloned(voice)) return "Your voices";
  if (!voice.model) return "Standard";
  const region = KOKORO_REGIONS[voice.id.match(KOKORO_NAME)?.[1]];
  return languageName(region ? `${voice.language}-${region}` : voice.language);
}

function labelOf(voice) {
  const gender = voice.model && voice.id.match(KOKORO_NAME)?.[2];
  return gender ? `${voice.name} (${gender === "f" ? "woman" : "man"})` : voice.name;
}

function follow(models, update) {
  const run = () => update(catalog.value.models.find(({ id }) => id === models?.value));
  models?.addEventListener("change", run);
  catalog.subscribe(run);
}

function option(value, text) {
  return h("option", { value }, text);
}

/** A choice that it has to change fires "change", so what is shown is what gets used. */
function refill(select, children, preferred) {
  const chosen = select.value;
  select.replaceChildren(...children);
  const values = [...select.options].map(({ value }) => value);
  select.value = [chosen, preferred].find((value) => values.includes(value)) ?? values[0];
  if (chosen && select.value !== chosen) choose(select, select.value);
}
