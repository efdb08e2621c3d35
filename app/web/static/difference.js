// What changed between an earlier plan and this one.

import { h } from "./dom.js";
import { bytes, count, counted, energy, percent, time } from "./format.js";
import { deviceChip, link, panel, source } from "./parts.js";
import { planAddress } from "./routes.js";

/** `list(operations, title)` opens operations in the inspector. */
export function difference(model, before, list) {
  const after = model.plan;
  const figure = (label, read, format) => {
    const [old, now] = [read(before), read(after)];
    const isSame = Math.abs(now - old) <= 1e-9 * old;
    const change = isSame
      ? "no change"
      : `${now > old ? "+" : "−"}${format(Math.abs(now - old))}${old ? `, ${percent(Math.abs(now / old - 1))}` : ""}`;
    return h(
      "div",
      h("dt", label),
      h("dd", h("b", !isSame && h("s", `${format(old)} → `), format(now)), h("span", change)),
    );
  };
  const figures = [
    after.objective === "makespan" && figure("Makespan", (plan) => plan.estimate.makespan_us, time),
    after.objective === "throughput" && figure("Period", (plan) => plan.estimate.period_us, time),
    figure("Latency", (plan) => plan.estimate.latency_us, time),
    figure("Energy", (plan) => plan.estimate.energy, energy),
    figure("Steps", (plan) => plan.steps.length, count),
    figure("Pool", (plan) => plan.pool.size, bytes),
  ];
  const move = ({ from, to, operations }) => {
    const open = () => list(operations, `Moved from ${from.name} to ${to.name}`);
    return h(
      "span.beside",
      link(counted(operations.length, "operation"), open),
      "from",
      deviceChip(from),
      "to",
      deviceChip(to),
    );
  };
  const moves = movesSince(model, before).map(move);
  return panel(
    "Difference from the earlier plan",
    {
      tags: source("estimated"),
      tools: h("a", { href: planAddress(before.id) }, "Open the earlier plan"),
    },
    h("dl.figures.difference", figures),
    h("p.note.moves", moves.length ? ["Moved:", moves] : "No operation moved."),
  );
}

function movesSince(model, before) {
  const earlier = new Map(placements(before));
  // In a body that ran whole, an operation was where the one around it was.
  const deviceOf = (op) =>
    op && (earlier.get(op.name) ?? deviceOf(model.operations.get(op.graph.operation)));
  const moves = new Map();
  for (const op of model.operations.values()) {
    const from = model.devices.get(deviceOf(op));
    if (!from || !op.device || from === op.device) continue;
    const key = JSON.stringify([from.name, op.device.name]);
    if (!moves.has(key)) moves.set(key, { from, to: op.device, operations: [] });
    moves.get(key).operations.push(op);
  }
  return [...moves.values()];
}

function* placements(plan) {
  for (const step of plan.steps) {
    for (const name of step.operations) yield [name, step.device];
    for (const body of Object.values(step.bodies ?? {})) yield* placements(body);
  }
}
