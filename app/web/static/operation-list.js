// A list of operations, or of tensors too. It draws only the rows in sight, so it may be any length.

import { fill, h, newId } from "./dom.js";
import { bytes, time } from "./format.js";
import { name } from "./parts.js";

const ROW = 28;
const MOST_ROWS_SHOWN = 14;
const SPARE_ROWS = 6;
const MOVES = {
  ArrowDown: 1,
  ArrowUp: -1,
  PageDown: 12,
  PageUp: -12,
  End: Infinity,
  Home: -Infinity,
};

// Where the reader left each list, for when they come back to it.
const places = new WeakMap();

export function operationList(model, operations, label) {
  const id = newId();
  const dearest = operations.reduce((most, op) => Math.max(most, op.time_us ?? 0), 0) || 1;
  const rows = h("div", { style: { height: `${operations.length * ROW}px` } });
  const style = { maxHeight: `${MOST_ROWS_SHOWN * ROW}px` };
  const list = h(
    "div.operations",
    { role: "listbox", "aria-label": label, tabindex: 0, style },
    rows,
  );
  let active = places.get(operations) ?? 0;

  const open = (index) => {
    places.set(operations, index);
    model.select(choiceOf(operations[index]));
  };
  const row = (op, index) =>
    h(
      "div.row",
      {
        id: `${id}-${index}`,
        class: op.device?.colour ?? "absent",
        role: "option",
        "aria-selected": String(index === active),
        "aria-posinset": index + 1,
        "aria-setsize": operations.length,
        style: { top: `${index * ROW}px` },
        onclick: () => open(index),
      },
      h("i", { title: op.device?.name }),
      h("span.type", { title: op.type }, op.isTensor ? "tensor" : op.type),
      name(op.name),
      h(
        "span.cost",
        h("u", { style: { width: `${((op.time_us ?? 0) / dearest) * 100}%` } }),
        costOf(op),
      ),
    );
  const draw = () => {
    const first = Math.max(Math.floor(list.scrollTop / ROW) - SPARE_ROWS, 0);
    const shown = operations.slice(first, first + MOST_ROWS_SHOWN + 2 * SPARE_ROWS);
    fill(
      rows,
      shown.map((op, i) => row(op, first + i)),
    );
    list.setAttribute("aria-activedescendant", `${id}-${active}`);
  };
  const reveal = () => {
    list.scrollTop = Math.min(
      Math.max(list.scrollTop, (active + 1) * ROW - list.clientHeight),
      active * ROW,
    );
    draw();
  };
  list.addEventListener("scroll", draw);
  list.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && !Object.hasOwn(MOVES, event.key)) return;
    // Otherwise Enter would go on to press the button that takes the focus.
    event.preventDefault();
    if (event.key === "Enter") return open(active);
    active = Math.min(Math.max(active + MOVES[event.key], 0), operations.length - 1);
    reveal();
  });
  draw();
  if (active) requestAnimationFrame(reveal);
  return list;
}

export function choiceOf(item) {
  return item.isTensor ? { tensor: item } : { operation: item };
}

function costOf(op) {
  if (op.isTensor) return bytes(op.bytes);
  if (!op.device) return op.status;
  // A quantised group's time is shown once, at the operation that names it.
  if (op.group && op.group !== op.name) return "grouped";
  return op.time_us === undefined ? "" : time(op.time_us);
}
