// Builds elements. Strings only ever become text nodes, so a name from a model stays text.

// These would reverse the text after them, figures included, so they are spelt out.
const DIRECTION_CONTROLS = /[\u202a-\u202e\u2066-\u2069]/g;

function plain(text) {
  return text.replace(DIRECTION_CONTROLS, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // Through the object model, since the security policy forbids style attributes.
    else if (name === "style") Object.assign(element.style, value);
    else if (name === "title") element.setAttribute(name, plain(value));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

function make(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const hasAttributes = rest[0]?.constructor === Object;
  const element = build(create(tag), hasAttributes ? rest[0] : null, rest.slice(+hasAttributes));
  if (classes.length) element.classList.add(...classes);
  return element;
}

/** `h("a.quiet", { href }, "text", [more])`: the attributes may be left out. */
export function h(selector, ...rest) {
  return make((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return make((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
}

/** Replaces the children. Lists are flattened; null, undefined and false are passed over. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child === null || child === undefined || child === false) continue;
    element.append(typeof child === "string" ? plain(child) : child);
  }
  return element;
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** On its first control, or else on itself. */
export function focusWithin(element) {
  const control = element.querySelector("input, button, a[href]");
  if (!control) element.tabIndex = -1;
  (control ?? element).focus();
}

let lastId = 0;

export function newId() {
  return `id${++lastId}`;
}

export function download(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
