// What the charts share: fixed labels beside a plot that scrolls, zoom, axes and the keyboard.

import { button, fill, h, newId, svg } from "./dom.js";
import { counted, time } from "./format.js";
import { deviceChip, source } from "./parts.js";

const MOST_ZOOM = 256;
const MOVES = {
  ArrowRight: 1,
  ArrowDown: 1,
  ArrowLeft: -1,
  ArrowUp: -1,
  PageDown: 10,
  PageUp: -10,
  End: Infinity,
  Home: -Infinity,
};

/**
 * `draw(width)` gives `{ width, height, labels, shapes, items, update }`. Each item is
 * `{ element, x, choice }`: selecting it passes `choice` to the model.
 */
export class Chart {
  #model;
  #draw;
  #drawn = null;
  #zoom = 1;
  #width = 0;

  constructor(model, label, draw) {
    this.#model = model;
    this.#draw = draw;
    this.labels = h("div.labels");
    this.plot = svg("svg", {
      role: "listbox",
      "aria-label": label,
      "aria-orientation": "horizontal",
      tabindex: 0,
    });
    this.scroller = h("div.scroller", { tabindex: -1 }, this.plot);
    // One width for every chart, so that their plots line up.
    const letters = Math.max(
      ...[...model.devices.values()]
        .filter((d) => d.isHost || d.operations)
        .map((d) => d.name.length),
    );
    const gridTemplateColumns = `clamp(72px, ${26 + 7 * letters}px, min(130px, 25%)) minmax(0, 1fr)`;
    this.element = h("div.chart", { style: { gridTemplateColumns } }, this.labels, this.scroller);
    this.plot.addEventListener("keydown", (event) => this.#onKey(event));
    this.plot.addEventListener("click", (event) => event.target === this.plot && model.select());
    new ResizeObserver(() => {
      if (this.scroller.clientWidth !== this.#width) requestAnimationFrame(() => this.redraw());
    }).observe(this.scroller);
    model.watch((what) => {
      if (what !== "scope") return this.#highlight();
      this.#zoom = 1;
      this.redraw();
    });
  }

  zoomButtons(subject) {
    const zoom = (factor) => () => {
      const { scrollLeft, clientWidth, scrollWidth } = this.scroller;
      const middle = (scrollLeft + clientWidth / 2) / scrollWidth;
      this.#zoom = Math.min(Math.max(this.#zoom * factor, 1), MOST_ZOOM);
      this.redraw(middle);
    };
    return h(
      "span.joined",
      button("−", zoom(0.5), { "aria-label": `Zoom out of ${subject}` }),
      button("+", zoom(2), { "aria-label": `Zoom in on ${subject}` }),
    );
  }

  redraw(middle) {
    this.#width = this.scroller.clientWidth;
    this.#drawn = this.#width ? this.#draw(this.#width * this.#zoom) : null;
    if (!this.#drawn) return;
    const { width, height, labels, shapes, items } = this.#drawn;
    this.plot.setAttribute("width", width);
    this.plot.setAttribute("height", height);
    fill(this.labels, labels);
    fill(this.plot, shapes);
    for (const { element, choice } of items) {
      element.id = newId();
      element.setAttribute("role", "option");
      element.addEventListener("click", () => this.#model.select(choice));
    }
    if (middle !== undefined) this.scroller.scrollLeft = middle * width - this.#width / 2;
    this.#highlight();
  }

  #current() {
    const { step, tensor } = this.#model.selection;
    return this.#drawn.items.findIndex(
      ({ choice }) => (step && choice.step === step) || (tensor && choice.tensor === tensor),
    );
  }

  #highlight() {
    if (!this.#drawn) return;
    const { items, update } = this.#drawn;
    const current = items[this.#current()];
    const related = this.#model.relatedSteps();
    for (const item of items) {
      item.element.setAttribute("aria-selected", item === current);
      if (item.choice.step) item.element.classList.toggle("related", related.has(item.choice.step));
    }
    if (current) this.plot.setAttribute("aria-activedescendant", current.element.id);
    else this.plot.removeAttribute("aria-activedescendant");
    const x =
      update?.(this.#model.selection) ??
      (current ?? items.find((item) => related.has(item.choice.step)))?.x;
    const left = this.scroller.scrollLeft;
    if (x < left + 30 || x > left + this.#width - 30)
      this.scroller.scrollLeft = x - this.#width / 2;
  }

  #onKey(event) {
    const items = this.#drawn?.items ?? [];
    if (!Object.hasOwn(MOVES, event.key) || !items.length || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = Math.min(Math.max(this.#current() + MOVES[event.key], 0), items.length - 1);
    this.#model.select(items[next].choice);
  }
}

export function laneLabel(device, middle) {
  return h(
    "div.lane",
    { style: { top: `${middle}px` } },
    deviceChip(device),
    device.simulated && source("simulated"),
  );
}

export function stepTitle(step) {
  const size = counted(step.operations.length, "operation");
  return `Step ${step.index} on ${step.device.name}: ${size}, estimated ${time(step.estimate.time_us)}`;
}

/** About `wanted` round numbers from `low` to `high`. */
export function ticks(low, high, wanted, leastStride = 0) {
  if (!(high > low)) return [low];
  const rough = Math.max((high - low) / Math.max(wanted, 1), leastStride);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find((factor) => power * factor >= rough * 0.999);
  const first = Math.ceil(low / stride);
  return Array.from(
    { length: Math.floor(high / stride) - first + 1 },
    (_, i) => (first + i) * stride,
  );
}

/** Labels for the ticks of a time axis: one unit, and the digits that tell them apart. */
export function timeLabels(values) {
  const most = values.at(-1);
  const [scale, unit] = most < 1e3 ? [1, "µs"] : most < 1e6 ? [1e3, "ms"] : [1e6, "s"];
  return values.map((value) => (value ? `${Number((value / scale).toPrecision(7))} ${unit}` : "0"));
}
