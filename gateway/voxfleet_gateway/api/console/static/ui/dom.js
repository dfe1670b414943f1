// The only way that elements are made. Strings become text nodes, never markup.

const SVG = "http://www.w3.org/2000/svg";

/** As in h("button.primary", {onclick}, "Go"). False and null are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

export function saveFile(content, name) {
  const href = URL.createObjectURL(new Blob([content]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat().filter(isPresent)) element.append(child);
  return element;
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}
