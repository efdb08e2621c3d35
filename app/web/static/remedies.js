// What can be changed on the spot when a request has no plan.

import { button, h } from "./dom.js";
import { neededLimits } from "./format.js";

const MOST_EFFORT = 1000;

/** `retry(changes)` plans the same request again, with those changes. */
export function remedies(request, message, retry) {
  const needed = neededLimits(message);
  const effort = Math.min(request.effort * 4, MOST_EFFORT);
  return [
    request.strategy !== "search" && button("Use the search", () => retry({ strategy: "search" })),
    needed.deadlineMs !== undefined &&
      limit("deadline", "ms", needed.deadlineMs, "any", (ms) =>
        retry({ deadline_us: ms === null ? null : Number((ms * 1000).toPrecision(12)) }),
      ),
    needed.poolBytes !== undefined &&
      limit("pool limit", "bytes", needed.poolBytes, 1, (size) => retry({ pool_limit: size })),
    /\b(higher|more) effort\b/.test(message) &&
      effort > request.effort &&
      button("Search longer", () => retry({ effort })),
  ];
}

function limit(name, unit, value, step, set) {
  const input = h("input", { type: "number", min: 0, step, value, required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    set(input.valueAsNumber);
  };
  return h(
    "form",
    { onsubmit },
    h("label", `New ${name}, in ${unit}`, input),
    h("button", `Raise the ${name}`),
    button("Drop it", () => set(null), { "aria-label": `Drop the ${name}` }),
  );
}
