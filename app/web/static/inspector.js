// The column beside the charts: search, and the details of whatever is selected.

import { edgeDetails, operationDetails, section, stepDetails, tensorDetails } from "./details.js";
import { isDocked } from "./dock.js";
import { button, fill, h } from "./dom.js";
import { counted, listed } from "./format.js";
import { choiceOf, operationList } from "./operation-list.js";
import { overview } from "./overview.js";
import { empty, link, source } from "./parts.js";
import { search } from "./search.js";

const CONTROLS = "button, .operations";

export function inspector(model, pinButton, signal) {
  const label = "Search operations and tensors";
  const box = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    spellcheck: "false",
  });
  const body = h("div.body", { tabindex: -1 });
  const close = button("Close", () => show({ selection: { scope: model.selection.scope } }, []), {
    class: "quiet close",
  });
  const element = h(
    "aside.panel.inspector",
    { "aria-label": "Details" },
    h("div.search", box, h("kbd", "/"), close),
    body,
  );
  // A level is a `selection`, and perhaps what was `found`: a search's results, or another list.
  let level = { selection: model.selection };
  // The levels that led here from within the inspector, each with the reader's place in it.
  let trail = [];
  // The level that `show` is on its way to.
  let next = null;
  // Where the focus last was among the charts.
  let opener = null;

  const show = (wanted, before) => {
    [next, trail] = [wanted, before];
    model.select(wanted.selection);
  };
  const place = () => ({ ...level, control: labelOf(document.activeElement), top: body.scrollTop });
  const onward = () => (body.contains(document.activeElement) ? [...trail, place()] : []);
  const previous = () => trail.at(-1) ?? above(level);
  const back = () => previous() && show(previous(), trail.slice(0, -1));
  const list = (items, title) =>
    show({ selection: { scope: model.selection.scope }, found: { items, title } }, onward());

  const content = () => {
    const { operation, step, tensor, edge, scope } = level.selection;
    if (operation) return operationDetails(model, operation, pinButton);
    if (step) return stepDetails(model, step);
    if (tensor) return tensorDetails(model, tensor);
    if (edge) return edgeDetails(model, edge);
    return level.found ? results(model, level.found) : overview(model, scope, list);
  };
  model.watch((what) => {
    const focused = document.activeElement;
    const [hadFocus, wasDocked] = [body.contains(focused), isDocked(element)];
    if (what === "measured") next = place();
    else if (!next) trail = onward();
    const { found, control, top = 0 } = next ?? { found: level.found };
    [level, next] = [{ selection: model.selection, found }, null];
    if (box.value.trim() !== (found?.query ?? "")) box.value = found?.query ?? "";

    fill(body, previous() && h("p.back", link(`‹ ${nameOf(previous())}`, back)), content());
    element.classList.toggle("open", isDetail(level) || Boolean(found));
    body.scrollTop = top;
    if (!hadFocus && focused !== close) return;
    // A sheet that closes goes back to its place far down the page.
    if (wasDocked && !isDocked(element)) return (opener?.checkVisibility() ? opener : box).focus();
    const first = level.selection.operation ? ".back button" : ".operations";
    const again = [...body.querySelectorAll(CONTROLS)].find((each) => labelOf(each) === control);
    (again ?? body.querySelector(first) ?? body).focus({ preventScroll: true });
  });

  const noteOpener = ({ target }) => target.closest(".charts") && (opener = target);
  document.addEventListener("focusin", noteOpener, { signal });
  box.addEventListener("input", () => {
    const query = box.value.trim();
    const items = query && search(model, query);
    const found = query ? { items, query, title: foundInWords(items) } : null;
    show({ selection: { scope: model.selection.scope }, found }, []);
  });
  box.addEventListener("keydown", (event) => {
    const { found } = level;
    if (event.key === "Enter" && found?.items.length) {
      const results = isDetail(level) ? trail.slice(0, 1) : [...trail, level];
      show({ selection: choiceOf(found.items[0]), found }, results);
    }
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    body.querySelector(".operations")?.focus();
  });
  return { element, back, list, focus: () => box.focus() };
}

function isDetail({ selection: { operation, step, tensor, edge } }) {
  return Boolean(operation ?? step ?? tensor ?? edge);
}

/** The level that holds this one, for a reader who came from a chart. */
function above(level) {
  const { selection, found } = level;
  const { operation, step, scope } = selection;
  if (operation && step && !found) return { selection: { step } };
  if (isDetail(level)) return { selection: { scope }, found };
  if (found) return { selection: { scope } };
  return scope.outerStep && { selection: { step: scope.outerStep } };
}

function nameOf({ selection: { operation, step, tensor, edge, scope }, found }) {
  if (operation) return operation.type || "Operation";
  if (step) return `Step ${step.index}`;
  if (tensor ?? edge) return tensor ? "Tensor" : "Edge";
  return found ? "Results" : (scope.graph.attribute ?? "Overview");
}

function labelOf(control) {
  return control.matches(CONTROLS) ? (control.ariaLabel ?? control.textContent) : undefined;
}

function foundInWords(items) {
  const kinds = Map.groupBy(items, (item) => (item.isTensor ? "tensor" : "operation"));
  return `${listed([...kinds].map(([kind, some]) => counted(some.length, kind)))} found`;
}

function results(model, { items, title }) {
  if (!items.length) return empty("No operation or tensor has that in its name or type.");
  return section(
    [h("span", { role: "status" }, title), source("estimated")],
    operationList(model, items, "Results"),
  );
}
