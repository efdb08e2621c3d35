// What the inspector shows while nothing is selected.

import { section } from "./details.js";
import { h } from "./dom.js";
import { count, time } from "./format.js";
import { operationList } from "./operation-list.js";
import { firstFew, link, source } from "./parts.js";

const DEAREST_SHOWN = 8;

/** `list(operations, title)` opens operations in the inspector. */
export function overview(model, scope, list) {
  const isCounted = (op) =>
    op.time_us !== undefined && (op.group ?? op.name) === op.name && !op.inside.length;
  const dearest = [...model.operations.values()]
    .filter((op) => op.step?.scope === scope && isCounted(op))
    .sort((a, b) => b.time_us - a.time_us)
    .slice(0, DEAREST_SHOWN);
  const group = ({ type, count: size, time_us: us, reasons, operations }) => {
    const open = () =>
      list(
        operations.map((name) => model.operations.get(name)),
        `${count(size)} ${type} on the host`,
      );
    const why = Object.entries(reasons).map(([device, reason]) => `${device}: ${reason}`);
    return h(
      "li",
      link(`${type} × ${count(size)}`, open),
      h("span.number", time(us)),
      h("span.soft", why.join(" · ")),
    );
  };
  const groups = model.devices.size > 1 ? model.onHost : [];
  return [
    h(
      "p.section.soft",
      scope.steps.length
        ? "Select a step, an edge or a block of the pool to see what it holds, and why it is there."
        : "Search finds the operations that were folded or dropped.",
    ),
    dearest.length > 0 &&
      section(
        ["Dearest operations ", source("estimated")],
        operationList(model, dearest, "Dearest operations"),
      ),
    groups.length > 0 &&
      section(
        ["Left on the host ", source("estimated")],
        [
          model.graphs.length > 1 &&
            h("p.hint", "Every branch and body counts once here, whichever of them a run takes."),
          firstFew(groups, 5, (some) => h("ul.tensors", some.map(group))),
        ],
      ),
  ];
}
