// Tensors from a run: each one's shape and range, which open on its first and its largest values.

import { h } from "./dom.js";
import { count, counted, shape } from "./format.js";
import { firstFew, link, meter, name } from "./parts.js";

const DIGITS = 5;

/** `opened` holds, by name, what the reader has opened or closed. Otherwise `unasked` are open. */
export function tensorList(model, label, summaries, opened, unasked) {
  const item = (summary, i) => {
    const toggle = (event) => opened.set(summary.name, !event.currentTarget.parentNode.open);
    const open = opened.get(summary.name) ?? i < unasked;
    const line = h("summary", { onclick: toggle }, headline(summary));
    const tensor = model.top.graph.tensors.get(summary.name);
    const find = tensor && h("p.find", link("Show in the plan", () => model.select({ tensor })));
    return h("details.tensor", { open, "aria-label": summary.name }, line, contents(summary), find);
  };
  return h(
    "div.tensor-list",
    { role: "group", "aria-label": label },
    firstFew(summaries, 5, (some) => some.map(item)),
  );
}

function headline({ name: text, dtype, shape: dims, preview, not_finite: odd, item_count: items }) {
  const [least, greatest] = preview?.range ?? [];
  const hasRange = least !== undefined && sizeOf(dims) > 1;
  return [
    name(text),
    h("code.soft", dtype ? `${dtype} ${shape(dims)}` : counted(items, "tensor")),
    h(
      "span.range",
      odd > 0 && h("b.alarm", `${count(odd)} NaN or ∞`),
      hasRange &&
        h(
          "code",
          least === greatest ? (odd ? "otherwise " : "all ") : [figure(least, dtype), " to "],
          figure(greatest, dtype),
        ),
    ),
  ];
}

function contents(summary) {
  if (summary.preview) return values(summary);
  const left = summary.item_count - summary.items.length;
  return h(
    "div.items",
    summary.items.map((item) =>
      item.shape.length
        ? h("details.tensor", h("summary", headline(item)), values(item))
        : h("p.beside", name(item.name), h("code", item.preview.rows[0].values[0])),
    ),
    left > 0 && h("p.hint", `… and ${count(left)} more.`),
    !summary.item_count && h("p.hint", "It is empty."),
  );
}

function values({ dtype, shape: dims, not_finite: odd, preview: { rows, largest, range } }) {
  const size = sizeOf(dims);
  if (!size) return h("div.values", h("p.hint", "It has no values."));
  const columns = rows[0].values.length;
  const shown = rows.length * columns;
  const title = shown < size ? `${count(shown)} of ${counted(size, "value")}` : "Values";
  const isCut = columns < dims[rows[0].index.indexOf(null)];
  const cells = (row) =>
    row.values.map((text) => figure(text, dtype)).concat(isCut ? h("span.soft", "…") : []);
  const isEven = !odd && range?.[0] === range?.[1];
  const grid =
    rows.length === 1
      ? wrapping(cells(rows[0]), dtype)
      : h(
          "div.cells",
          {
            tabindex: 0,
            role: "group",
            "aria-label": title,
            style: { gridTemplateColumns: `repeat(${1 + columns + isCut}, max-content)` },
          },
          rows.map((row) => [h("span.index", place(row.index)), cells(row)]),
        );
  return h(
    "div.values",
    h("div", h("h4", size === 1 ? "Value" : title), grid),
    !isEven && largest.length > 0 && h("div", h("h4", "Largest"), ranking(largest, range, dtype)),
  );
}

function wrapping(cells, dtype) {
  if (dtype === "string") return h("div.cells.text", cells);
  const widest = Math.max(...cells.map((cell) => cell.textContent.length));
  const gridTemplateColumns = `repeat(auto-fill, ${widest}ch)`;
  return h("div.cells", { style: { gridTemplateColumns } }, cells);
}

/** The bars start at zero, or at the least value if that is below it. */
function ranking(largest, range, dtype) {
  const [least, greatest] = (range ?? [0, 0]).map(Number);
  const floor = Math.min(least, 0);
  const entry = ({ index, value }) =>
    h(
      "li",
      h("span.index", place(index)),
      meter(Math.max((Number(value) - floor) / (greatest - floor) || 0, 0)),
      figure(value, dtype),
    );
  return h("ol.largest", { "aria-label": "Largest" }, largest.map(entry));
}

function place(index) {
  return `[${index.map((at) => at ?? ":").join(", ")}]`;
}

function sizeOf(dims) {
  return dims.reduce((size, dim) => size * dim, 1);
}

/** Only floats are rounded, and their titles have every digit. */
function figure(text, dtype) {
  if (dtype === "string") return h("span", JSON.stringify(text));
  if (!dtype.includes("float")) return h("span", text);
  const number = Number(text);
  if (!Number.isFinite(number)) return h("span.alarm", text.replace("Infinity", "∞"));
  const [rounded, size] = [Number(number.toPrecision(DIGITS)), Math.abs(number)];
  const isFar = size >= 10 ** DIGITS || (size > 0 && size < 1e-3);
  return h("span", { title: text }, isFar ? number.toExponential(2) : String(rounded));
}
