// The steps, coloured by device, with the bytes that pass between them.

import { basesOf, basisTags } from "./basis.js";
import { Chart, laneLabel, stepTitle } from "./chart.js";
import { fill, h, svg } from "./dom.js";
import { bytes, count, counted, shortTime } from "./format.js";
import { NODE_HEIGHT, layOut } from "./graph-layout.js";
import { empty, link, name, panel, source } from "./parts.js";

export function stepGraph(model) {
  const chart = new Chart(model, "Steps", (width) => draw(model, width));
  const trail = h("nav.trail", { "aria-label": "Nested plans" });
  const nothing = empty("This plan has no steps.");
  model.watch((what) => {
    if (what !== "scope") return;
    const { scope } = model.selection;
    fill(trail, scope.outerStep && trailTo(model, scope));
    chart.element.hidden = !scope.steps.length;
    nothing.hidden = !chart.element.hidden;
  });
  const hint = h("span.hint", "Edges show bytes; ~ marks an assumed size");
  const tags = [source("estimated"), basisTags(basesOf(model.top.steps))];
  return panel("Steps", { tags, tools: hint }, trail, chart.element, nothing);
}

/** `step` is the one in `scope` that leads on to the plan that is shown. */
function trailTo(model, scope, step) {
  const { outerStep, graph } = scope;
  const label = outerStep ? [name(graph.operation), graph.attribute] : "Whole model";
  const here = step
    ? link(label, () => model.select({ step }))
    : [h("b", label), h("span.hint", "one run of this body")];
  return outerStep ? [trailTo(model, outerStep.scope, outerStep), h("span.soft", "›"), here] : here;
}

function draw(model, available) {
  const { scope } = model.selection;
  const { width, height, lanes, nodes, routes } = layOut(scope, available);
  const items = scope.steps.map((step) => {
    const node = nodes.get(step);
    return { element: stepBox(step, node), x: node.x + node.width / 2, choice: { step } };
  });
  const wires = routes.map((route) => wire(route, model));
  const [below, above] = [
    svg(
      "g",
      wires.map((each) => each.line),
    ),
    svg(
      "g",
      wires.map((each) => each.label),
    ),
  ];
  const front = svg("g.front");
  const update = ({ step, tensor, edge }) => {
    const isLit = (each) =>
      each === edge ||
      (step && (each.from === step || each.to === step)) ||
      each.tensors.includes(tensor);
    const lit = wires.filter((each) => isLit(each.edge));
    // Copies, drawn last, so that no other edge hides them.
    fill(
      front,
      lit.map((each) => each.line.cloneNode(true)),
      lit.map((each) => each.label.cloneNode(true)),
    );
  };
  return {
    width,
    height,
    items,
    update,
    labels: scope.lanes.map((device, i) => laneLabel(device, lanes[i] + NODE_HEIGHT / 2)),
    shapes: [
      lanes.map((y) => svg("rect.band", { x: 0, y, width, height: NODE_HEIGHT, rx: 4 })),
      svg(
        "g",
        { "aria-hidden": "true" },
        below,
        above,
        front,
        terminal("in", nodes.get("inputs")),
        terminal("out", nodes.get("outputs")),
      ),
      items.map((item) => item.element),
    ],
  };
}

function stepBox(step, { x, y, width }) {
  const size = step.bodies.length
    ? "nested"
    : `${count(step.operations.length)} op${step.operations.length > 1 ? "s" : ""}`;
  return svg(
    "g.step",
    { class: step.device.colour, transform: `translate(${x} ${y})` },
    svg("title", stepTitle(step)),
    step.bodies.length > 0 && svg("rect.box", { x: 3, y: -3, width, height: NODE_HEIGHT, rx: 5 }),
    svg("rect.box", { width, height: NODE_HEIGHT, rx: 5 }),
    svg("text.index", { x: 6, y: 11 }, width > 70 ? `Step ${step.index}` : step.index),
    svg("text", { x: 6, y: 24 }, size),
    svg("text", { x: 6, y: 36 }, shortTime(step.estimate.time_us)),
  );
}

function terminal(label, { x, y, width }) {
  return svg(
    "g.terminal",
    svg("rect", { x, y: y + 12, width, height: NODE_HEIGHT - 24, rx: 11 }),
    svg("text", { x: x + width / 2, y: y + NODE_HEIGHT / 2, "text-anchor": "middle" }, label),
  );
}

function wire({ edge, line, arrow, label }, model) {
  const size = `${edge.assumed ? "~" : ""}${bytes(edge.bytes)}`;
  const onclick = () =>
    model.select(edge.tensors.length === 1 ? { tensor: edge.tensors[0] } : { edge });
  const title = svg("title", `${size} in ${counted(edge.tensors.length, "tensor")}`);
  return {
    edge,
    line: svg(
      "g.wire",
      { onclick },
      title,
      svg("path.line", { d: line }),
      svg("path.arrow", { d: arrow }),
    ),
    label: svg("text.bytes", { ...label, onclick }, size),
  };
}
