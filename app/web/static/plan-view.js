// Everything shown of one plan. The report and the live page differ only in what they pass in.

import { answer } from "./answer.js";
import { allBases, basisTags } from "./basis.js";
import { makeRoomFor } from "./dock.js";
import { h } from "./dom.js";
import { stepGraph } from "./graph.js";
import { heading } from "./heading.js";
import { inspector } from "./inspector.js";
import { panel, source } from "./parts.js";
import { poolMap } from "./pool.js";
import { timeline } from "./timeline.js";

/** `advice` and `frontier` fill their panels. The rest are the live page's additions. */
export function planView(
  model,
  { advice, frontier, tools, summary = {}, difference, stepper, pinButton, tray, signal },
) {
  let focused = null;
  model.watch(() => (focused = document.activeElement));
  const details = inspector(model, pinButton, signal);
  const hasSteps = model.plan.steps.length > 0;
  const charts = h(
    "div.charts",
    stepGraph(model),
    hasSteps && [timeline(model), poolMap(model), stepper],
  );
  // Another plan's charts may lack the control that had the focus.
  model.watch((what) => {
    const isLost =
      !document.activeElement.checkVisibility() || document.activeElement === document.body;
    if (what === "scope" && isLost && focused !== document.body)
      charts.querySelector("[role=listbox]").focus();
  });
  makeRoomFor(details.element, tray, signal);
  const basis = () => [source("estimated"), basisTags(allBases(model))];
  const onKey = (event) => {
    if (event.target.closest("dialog, form")) return;
    if (event.key === "Escape") {
      // Or else the browser empties the search box too.
      event.preventDefault();
      details.back();
    }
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
    answer(model, summary),
    h("div.workspace", charts, details.element),
    hasSteps &&
      h(
        "div.outlook",
        panel("Advice", { tags: basis() }, advice),
        panel("Latency and energy", { tags: basis() }, frontier),
      ),
    tray,
  ];
}
