// Everything shown of one plan. The report and the live page differ only in what they pass in.

import { answer, heading } from "./answer.js";
import { h } from "./dom.js";
import { stepGraph } from "./graph.js";
import { inspector } from "./inspector.js";
import { panel, source } from "./parts.js";
import { poolMap } from "./pool.js";
import { timeline } from "./timeline.js";

/** `advice` and `frontier` fill their panels. The rest are the live page's additions. */
export function planView(
  model,
  { advice, frontier, tools, difference, stepper, pinButton, signal },
) {
  const details = inspector(model, pinButton);
  const hasSteps = model.plan.steps.length > 0;
  const basis = () => [
    source("estimated"),
    model.plan.system.simulated.length > 0 && source("simulated"),
  ];
  const onKey = (event) => {
    if (event.target.closest("dialog")) return;
    if (event.key === "Escape") details.back();
    if (
      event.key !== "/" ||
      event.target.matches("input, select") ||
      event.ctrlKey ||
      event.metaKey
    )
      return;
    event.preventDefault();
    details.focus();
  };
  document.addEventListener("keydown", onKey, { signal });
  return [
    heading(model.plan, tools),
    difference?.(details.list),
    answer(model),
    h(
      "div.workspace",
      h("div.charts", stepGraph(model), hasSteps && [timeline(model), poolMap(model), stepper]),
      details.element,
    ),
    hasSteps &&
      h(
        "div.outlook",
        panel("Advice", { tags: basis() }, advice),
        panel("Latency and energy", { tags: basis() }, frontier),
      ),
  ];
}
