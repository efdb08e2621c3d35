// The pool's map: where each temporary lies, and through which steps it lives.

import { Chart, ticks } from "./chart.js";
import { fill, h, svg } from "./dom.js";
import { bytes, count, counted, shape, tail } from "./format.js";
import { empty, panel } from "./parts.js";

const HEIGHT = 160;
const TOP = 8;
const LETTER_WIDTH = 6.3;

export function poolMap(model) {
  const chart = new Chart(model, "Temporaries in the pool", (width) => draw(model, width));
  const zoom = chart.zoomButtons("the pool");
  const caption = h("p.caption");
  const nothing = empty("No temporary of known size crosses between steps, so the pool is empty.");
  model.watch((what) => {
    if (what !== "scope") return;
    const { pool } = model.selection.scope.plan;
    chart.element.hidden = zoom.hidden = !pool.size;
    nothing.hidden = pool.size > 0;
    const least =
      pool.size === pool.lower_bound
        ? "the least that these steps allow"
        : `at least ${bytes(pool.lower_bound)} are needed`;
    fill(
      caption,
      pool.size > 0 &&
        `${counted(pool.temporaries.length, "tensor")} in ${count(pool.size)} bytes: ${least}. Each has the colour of the device that writes it. `,
      pool.outside.length > 0 &&
        `Outside the pool: ${counted(pool.outside.length, "tensor")} of unknown size.`,
    );
  });
  return panel(
    "Pool",
    { tools: [h("span.hint", "Offset against step"), zoom] },
    chart.element,
    nothing,
    caption,
  );
}

function draw(model, width) {
  const { steps, pooled, plan } = model.selection.scope;
  const pitch = (width - 2) / steps.length;
  const floor = TOP + HEIGHT;
  const level = (offset) => floor - (offset / (plan.pool.size || 1)) * HEIGHT;
  const items = pooled.map((tensor) => block(tensor, pitch, level));
  const stride = 2 ** Math.ceil(Math.log2(Math.max(plan.pool.size / 5, 1)));
  const offsets = Array.from(
    { length: Math.floor(plan.pool.size / stride) + 1 },
    (_, i) => i * stride,
  );
  const cursor = svg("rect.cursor", { y: 0, width: Math.max(pitch, 2), height: floor + 4 });
  const update = ({ step, edge }) => {
    cursor.setAttribute("visibility", step ? "visible" : "hidden");
    cursor.setAttribute("x", 1 + (step?.index ?? 0) * pitch);
    const touched = new Set(edge?.tensors ?? (step ? [...step.inputs, ...step.outputs] : []));
    for (const item of items)
      item.element.classList.toggle("related", touched.has(item.choice.tensor));
    return step && (step.index + 0.5) * pitch;
  };
  const strip = steps.map((step) =>
    svg(
      "rect.strip",
      {
        class: step.device.colour,
        x: 1 + step.index * pitch,
        y: floor + 4,
        width: pitch - (pitch > 6 ? 1 : 0),
        height: 5,
        onclick: () => model.select({ step }),
      },
      svg("title", `Step ${step.index} on ${step.device.name}`),
    ),
  );
  const numbers = ticks(0, steps.length - 1, width / 44, 1).map((index) =>
    svg(
      "text.tick",
      {
        x: Math.min(Math.max((index + 0.5) * pitch, 4), width - 10),
        y: floor + 19,
        "text-anchor": "middle",
      },
      index,
    ),
  );
  const grid = offsets.map((offset) => svg("path.grid", { d: `M0 ${level(offset)}H${width}` }));
  const label = (text, top) => h("div.level", { style: { top: `${top}px` } }, text);
  return {
    width,
    height: floor + 28,
    items,
    update,
    labels: [
      offsets.map((offset) => label(bytes(offset), level(offset))),
      label("step", floor + 19),
    ],
    shapes: [
      svg("g", { "aria-hidden": "true" }, cursor, grid, strip, numbers),
      items.map((item) => item.element),
    ],
  };
}

function block(tensor, pitch, level) {
  const { slot } = tensor;
  const [x, y] = [1 + slot.first_step * pitch, level(slot.offset + slot.size)];
  const width = Math.max((slot.last_step - slot.first_step + 1) * pitch - (pitch > 6 ? 2 : 0), 1);
  const height = Math.max(level(slot.offset) - y - 1, 1.5);
  const letters = Math.floor((width - 10) / LETTER_WIDTH);
  const element = svg(
    "g.block",
    { class: tensor.writer.device.colour },
    svg(
      "title",
      `${tensor.name}: ${slot.dtype} ${shape(slot.shape)}, ${bytes(slot.size)} at offset ${count(slot.offset)}`,
    ),
    svg("rect.box", { x, y, width, height, rx: Math.min(2, height / 3) }),
    height > 13 &&
      letters > 7 &&
      svg("text.mono", { x: x + 5, y: y + Math.min(height / 2, 11) }, tail(tensor.name, letters)),
    height > 32 && letters > 7 && svg("text.tick", { x: x + 5, y: y + 24 }, bytes(slot.size)),
  );
  return { element, x: x + Math.min(width / 2, 100), choice: { tensor } };
}
