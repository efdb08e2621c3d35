// The small pieces that every view is made of.

import { button, fill, focusWithin, h, newId, svg } from "./dom.js";
import { inPageTerms, tail } from "./format.js";

const SOURCES = {
  estimated: "From the cost model. Nothing was run.",
  simulated:
    "Not real hardware: a simulated device’s speed comes from the system file or its compiler.",
  measured: "Timed in a real run.",
};

/** Says where a figure comes from: estimated, simulated or measured. */
export function source(kind, title = SOURCES[kind]) {
  return h("span.source", { class: kind, title }, kind);
}

export function deviceChip(device) {
  return h(
    "span.device",
    { class: device.colour, title: device.name },
    h("i"),
    h("span", device.name),
  );
}

/** A name from a model, on one line. Its start is cut if need be. */
export function name(text) {
  return h("span.name", { title: text }, h("bdi", tail(text, 200)));
}

export function link(label, onclick) {
  return button(label, onclick, { class: "link" });
}

export function panel(title, { tags = [], tools = [] }, ...content) {
  const id = newId();
  const header = h("header", h("h2", { id }, title), tags, h("div.tools", tools));
  return h("section.panel", { "aria-labelledby": id }, header, content);
}

/** A header that starts with ">" makes a column of numbers. */
export function table(headers, rows) {
  const kind = (column) => (headers[column].startsWith(">") ? "number" : null);
  const head = headers.map((text, i) =>
    h("th", { class: kind(i), scope: "col" }, text.replace(">", "")),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      row.map((cell, i) => h("td", { class: kind(i) }, cell)),
    ),
  );
  return h("div.table", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(Boolean).map(([term, ...value]) => [h("dt", term), h("dd", value)]),
  );
}

export function meter(share, colour = "") {
  const width = `${Math.min(share, 1) * 100}%`;
  return h("span.meter", { "aria-hidden": "true" }, h("i", { class: colour, style: { width } }));
}

export function empty(...content) {
  return h("div.empty", content);
}

// A command that installs what is missing, or a key of a file in backquotes.
const CODE = /(pip install (?:"[^"]+"(?: "[^"]+")*|[\w=.-]*\w))\.?|`(\w+)`/;

/** One of the service's messages, with any command in it set apart for copying. */
function message(text) {
  const kinds = [(words) => words, (line) => h("code.command", line), (key) => h("code", key)];
  return inPageTerms(text)
    .split(CODE)
    .map((part, i) => part && kinds[i % 3](part));
}

/** The same, with a full stop unless it ends in a command. */
export function sentence(text) {
  return message(`${text}.`);
}

export function problem(error, retry) {
  const again = retry ? button("Try again", retry) : null;
  return h("div.problem", { role: "alert" }, h("p", message(error.message)), again);
}

/** Shows the first few, and the rest when asked. The focus then goes to the first that is new. */
export function firstFew(items, most, draw) {
  const holder = h("div");
  const show = (limit) => {
    const left = items.length - limit;
    const label = left > 200 ? `Show 200 more of ${left}` : `Show ${left} more`;
    fill(
      holder,
      draw(items.slice(0, limit)),
      left > 0 &&
        h(
          "p.more",
          link(label, () => {
            show(limit + 200);
            focusWithin(holder.querySelectorAll("li, tbody tr, p.note")[limit] ?? holder);
          }),
        ),
    );
  };
  show(items.length <= most + 1 ? items.length : most);
  return holder;
}

function logo() {
  const bars = [
    [0, 0, 6, "host"],
    [4, 5.75, 9, "d0"],
    [10, 11.5, 6, "d1"],
  ];
  const rects = bars.map(([x, y, width, colour]) =>
    svg("rect", { x, y, width, height: 4.5, rx: 1, class: colour }),
  );
  return svg("svg.logo", { viewBox: "0 0 16 16", "aria-hidden": "true" }, rects);
}

function themeSwitch() {
  const root = document.documentElement;
  const isDark = () =>
    (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) ===
    "dark";
  const remembered = (use) => {
    try {
      use(localStorage);
    } catch {
      // A browser may deny storage to a file on disk; the choice then lasts until the page closes.
    }
  };
  remembered((store) => store.hetplanTheme && (root.dataset.theme = store.hetplanTheme));
  const flip = () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    remembered((store) => (store.hetplanTheme = root.dataset.theme));
  };
  const icon = svg(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("circle", {
      cx: 8,
      cy: 8,
      r: 6,
      fill: "none",
      stroke: "currentColor",
      "stroke-width": 1.4,
    }),
    svg("path", { d: "M8 2a6 6 0 0 1 0 12z", fill: "currentColor" }),
  );
  const label = "Switch between light and dark";
  return button(icon, flip, { class: "quiet", "aria-label": label, title: label });
}

export function masthead(home, ...content) {
  const brand = h(home ? "a.brand" : "span.brand", { href: home }, logo(), "hetplan");
  return h("header.masthead", h("div", brand, content, h("span.spacer"), themeSwitch()));
}
