// The column beside the charts: search, and the details of whatever is selected.

import { edgeDetails, operationDetails, section, stepDetails, tensorDetails } from "./details.js";
import { fill, h } from "./dom.js";
import { count, counted, time } from "./format.js";
import { operationList } from "./operation-list.js";
import { empty, firstFew, link, source } from "./parts.js";

const DEAREST_SHOWN = 8;

export function inspector(model, pinButton) {
  const label = "Search operations by name or type";
  const box = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    spellcheck: "false",
  });
  const body = h("div.body", { tabindex: -1 });
  const element = h(
    "aside.panel.inspector",
    { "aria-label": "Details" },
    h("div.search", box, h("kbd", "/")),
    body,
  );
  // A search's results, or another list that the reader has opened.
  let found = null;

  const back = () => {
    const { operation, step, tensor, edge } = model.selection;
    if (!found && operation?.step) return model.select({ step });
    if (!(operation ?? step ?? tensor ?? edge)) [found, box.value] = [null, ""];
    model.select();
  };
  const list = (operations, title) => {
    found = { operations, title };
    model.select();
  };
  const content = () => {
    const { operation, step, tensor, edge, scope } = model.selection;
    const backTo = found ? "Results" : operation?.step ? `Step ${step.index}` : "Overview";
    const details = operation
      ? operationDetails(model, operation, pinButton)
      : step
        ? stepDetails(model, step)
        : tensor
          ? tensorDetails(model, tensor)
          : edge && edgeDetails(model, edge);
    if (details) return [h("p.back", link(`‹ ${backTo}`, back)), details];
    return found
      ? [h("p.back", link("‹ Overview", back)), results(model, found)]
      : overview(model, scope, list);
  };
  model.watch((what) => {
    const hadFocus = body.contains(document.activeElement);
    fill(body, content());
    const { operation, step, tensor, edge } = model.selection;
    element.classList.toggle("open", Boolean(operation ?? step ?? tensor ?? edge ?? found));
    if (what !== "measured") body.scrollTop = 0;
    if (hadFocus)
      (body.querySelector(operation ? ".back button" : ".operations") ?? body).focus({
        preventScroll: true,
      });
  });

  box.addEventListener("input", () => {
    const operations = box.value.trim() && model.search(box.value);
    found = operations
      ? { operations, title: `${counted(operations.length, "operation")} found` }
      : null;
    model.select();
  });
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && found?.operations.length)
      model.select({ operation: found.operations[0] });
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    body.querySelector(".operations")?.focus();
  });
  return { element, back, list, focus: () => box.focus() };
}

function results(model, { operations, title }) {
  if (!operations.length) return empty("No operation has that in its name or type.");
  return section(
    [h("span", { role: "status" }, title), source("estimated")],
    operationList(model, operations, "Results"),
  );
}

function overview(model, scope, list) {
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
        firstFew(groups, 5, (some) => h("ul.tensors", some.map(group))),
      ),
  ];
}
