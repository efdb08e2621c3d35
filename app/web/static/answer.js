// The first thing read: what the plan gains, the file to deploy, and what the figures rest on.

import { basisTags, hopBases } from "./basis.js";
import { deployment } from "./deploy.js";
import { deviceTable } from "./device-table.js";
import { fill, h } from "./dom.js";
import { FIGURES, bytes, cost, count, counted, percent, time } from "./format.js";
import { notes } from "./notes.js";
import { source } from "./parts.js";
import { baselines, headline } from "./verdict.js";

/**
 * The options are the live page's. `askVendor(show)` gives an element for its progress, and calls
 * `show` with the vendor's placement.
 */
export function answer(model, { askVendor, allowFloat16, getFile }) {
  const [lead, rules] = [h("div.headline"), h("div.baselines")];
  const show = (vendor, asking) => {
    fill(lead, headline(model, vendor, { asking, allowFloat16 }));
    fill(rules, baselines(model, vendor));
  };
  show(model.vendor, model.vendorName && !model.vendor && askVendor(show));
  return h(
    "section.panel.answer",
    { "aria-label": "Summary" },
    h("div.verdict", lead, rules, deployment(model, getFile)),
    deviceTable(model),
    figures(model),
    notes(model),
  );
}

function figures(model) {
  const { plan } = model;
  const { pool } = plan;
  const proven = plan.gap < 1e-9;
  const bound = `no plan is below ${cost(plan.lower_bound, plan.objective)}`;
  const hops = model.hopsUs;
  const nested = model.graphs
    .slice(1)
    .reduce((total, graph) => total + (graph.scope?.steps.length ?? 0), 0);
  const running = [...model.devices.values()].reduce(
    (total, device) => total + device.operations,
    0,
  );
  const stated = source("stated", "From the energy ratios in the system file. Never measured.");
  const [otherName, otherValue] =
    plan.objective === "latency"
      ? [["Energy ", stated], cost(plan.estimate.energy, "energy")]
      : ["Estimated latency", time(plan.estimate.latency_us)];
  // The bound covers sums of operations, and so proves nothing of plans that are compiled whole.
  const quality = plan.compiler
    ? ["Priced whole", counted(plan.compiler.plans_priced, "plan"), `by ${plan.compiler.name}`]
    : [
        "Proven gap",
        proven ? "Optimal" : `≤ ${percent(Math.ceil(plan.gap * 1000) / 1000)}`,
        proven ? "no plan has a lower estimate" : bound,
      ];
  const items = [
    quality,
    [
      "Steps",
      `${count(plan.steps.length)}${nested ? ` + ${count(nested)} nested` : ""}`,
      `${counted(running, "operation")}, ${count(plan.folded.length)} folded`,
    ],
    [
      ["Hops ", basisTags(hopBases(model.top.steps))],
      time(hops),
      `launch and transfer: ${percent(hops / (plan.estimate.latency_us || 1))}`,
    ],
    ["Pool", bytes(pool.size), nested ? "nested plans have their own" : aboutPool(pool)],
    [otherName, otherValue, FIGURES[plan.objective === "latency" ? "energy" : "latency"].meaning],
  ];
  return h(
    "dl.figures",
    items.map(([term, value, detail]) =>
      h("div", h("dt", term), h("dd", h("b", value), h("span", detail))),
    ),
  );
}

function aboutPool({ size, size_without_reuse: unshared, outside }) {
  if (outside.length) return `${counted(outside.length, "tensor")} of unknown size outside it`;
  return size ? `${bytes(unshared)} without reuse` : "no temporary needs it";
}
