// The tab bar, and the warning before unsaved work is lost. The URL's fragment names the open tab,
// so links and Back work. What follows a slash is for the tab, as in #transcribe/job_1.

import { keyReplaced } from "../api/key.js";
import { icon } from "./controls.js";
import { h } from "./dom.js";

const PHRASES = new Intl.ListFormat("en-GB");

export function currentRoute() {
  const [tab, item] = location.hash.slice(1).split("/");
  return { tab, item };
}

export function showTabs(tabs, bar, main) {
  const views = tabs.map((tab) => ({ tab, handle: handleFor(tab), panel: panelFor(tab) }));
  const current = () => views.find(({ tab }) => tab.id === currentRoute().tab) ?? views[0];

  function show() {
    for (const view of views) {
      const isOpen = view === current();
      view.panel.hidden = !isOpen;
      view.handle.ariaSelected = String(isOpen);
      view.handle.tabIndex = isOpen ? 0 : -1;
    }
    document.title = `${current().tab.title} · voxfleet`;
  }

  function onkeydown(event) {
    const at = views.indexOf(current());
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    const { handle } = views.at(to % views.length);
    handle.click();
    handle.focus();
  }

  const handles = views.map((view) => view.handle);
  bar.append(h("div", { role: "tablist", onkeydown }, handles));
  main.append(...views.map((view) => view.panel));
  addEventListener("hashchange", show);
  show();
}

function handleFor({ id, title }) {
  const onclick = () => (location.hash = id);
  const attributes = { role: "tab", id: `${id}-tab`, "aria-controls": `${id}-panel`, onclick };
  return h("button", attributes, icon(id), title);
}

function panelFor({ id, title, summary, route, build }) {
  const heading = h("header", {}, h("h1", {}, title), h("p", {}, summary), h("code", {}, route));
  const attributes = { role: "tabpanel", id: `${id}-panel`, "aria-labelledby": `${id}-tab` };
  return h("section", attributes, heading, build());
}

const guards = new Set();

/**
 * Guards data that exists only in this page. `unsavedItems()` lists phrases, such as "the
 * recording". The signal `until` ends the guard.
 */
export function guardUnsaved(unsavedItems, until) {
  guards.add(unsavedItems);
  until?.addEventListener("abort", () => guards.delete(unsavedItems));
}

/** What a reload would lose, in words. It is empty if nothing would. */
export function unsaved() {
  return PHRASES.format([...guards].flatMap((unsavedItems) => unsavedItems()));
}

/** It asks only if there are `phrases`. */
export function confirmDiscard(phrases) {
  return !phrases.length || confirm(`This discards ${PHRASES.format(phrases)}. Go on?`);
}

export function askBeforeLeaving() {
  const ask = (event) => unsaved() && event.preventDefault();
  addEventListener("beforeunload", ask, { signal: keyReplaced });
}
