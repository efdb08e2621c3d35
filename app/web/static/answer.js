// The first thing read: what the plan costs, beside what today's rules would.

import { button, download, h } from "./dom.js";
import {
  FIGURES,
  STRATEGIES,
  bytes,
  cost,
  costOf,
  count,
  counted,
  listed,
  percent,
  shape,
  time,
} from "./format.js";
import { deviceChip, firstFew, meter, source } from "./parts.js";

const SAME = 0.005;

export function heading(plan, tools) {
  const { options, model } = plan;
  const pins = Object.keys(options.pins).length;
  const settings = [
    `${plan.objective} objective`,
    plan.strategy === "search" ? "search" : STRATEGIES[plan.strategy],
    options.relaxed && "float16 allowed",
    options.deadline_us !== undefined && `within ${time(options.deadline_us)}`,
    options.pool_limit !== undefined && `pool at most ${bytes(options.pool_limit)}`,
    pins > 0 && counted(pins, "pin"),
  ].filter(Boolean);
  const inputs = Object.entries(model.shapes)
    .map(([name, dims]) => `${name} ${shape(dims)}`)
    .join("   ");
  const save = () =>
    download("plan.json", "application/json", `${JSON.stringify(plan, null, 2)}\n`);
  return h(
    "div.heading",
    h(
      "div",
      h(
        "h1",
        h("bdi", { title: model.name }, model.name),
        h("span", "on"),
        h("bdi", plan.system.name),
      ),
      h("p", h("span", settings.join(" · ")), h("code", { title: inputs }, inputs)),
    ),
    h("div.tools", tools, button("Save plan.json", save)),
  );
}

export function answer(model) {
  const parts = [headline(model), baselines(model.plan), shares(model)];
  return h(
    "section.panel.answer",
    { "aria-label": "Summary" },
    h("div.verdict", parts),
    figures(model),
    notes(model.plan),
  );
}

function headline(model) {
  const { plan } = model;
  const figure = FIGURES[plan.objective];
  const [number, unit] = cost(costOf(plan), plan.objective).split(" ");
  const simulated = [...model.devices.values()].filter(
    (device) => device.simulated && device.operations,
  );
  const origins = ["the system file", plan.compiler?.name, plan.costs?.imported && "imported times"];
  const title = `The speed of ${listed(simulated.map((device) => device.name))} comes from ${origins.filter(Boolean).join(" or from ")}, and is not measured${plan.costs?.imported ? " here" : ""}.`;
  return h(
    "div.headline",
    h("h2", `Estimated ${figure.name} `, simulated.length > 0 && source("simulated", title)),
    h("p.big", { title: figure.meaning }, number, " ", h("small", unit)),
    verdict(plan),
  );
}

function verdict(plan) {
  if (!plan.steps.length)
    return h("p", "Nothing is left to run: each output is an input or a constant.");
  const [better, worse] =
    plan.objective === "energy" ? ["less than", "more than"] : ["faster than", "slower than"];
  return [
    ["host", "the host alone"],
    ["nnapi", "NNAPI’s rule"],
  ].flatMap(([key, name]) => {
    const other = plan.baselines[key];
    if (key === plan.strategy || !other?.feasible || !other.cost || !costOf(plan)) return [];
    const ratio = other.cost / costOf(plan);
    if (Math.abs(ratio - 1) < SAME) return h("p", `Level with ${name}`);
    return h(
      "p",
      h("b", `${Math.max(ratio, 1 / ratio).toFixed(2)}×`),
      ` ${ratio > 1 ? better : worse} ${name}`,
    );
  });
}

function baselines(plan) {
  const own = { feasible: true, cost: costOf(plan), steps: plan.steps.length };
  const others = ["nnapi", "priority", "host"].filter(
    (key) => key !== plan.strategy && plan.baselines[key],
  );
  const rows = [["This plan", own], ...others.map((key) => [STRATEGIES[key], plan.baselines[key]])];
  const most = Math.max(...rows.map(([, row]) => (row.feasible ? row.cost : 0))) || 1;
  const cells = (row) =>
    row.feasible
      ? [
          h("td.bar", meter(row.cost / most, row === own ? "own" : "other")),
          h("td.number", cost(row.cost, plan.objective)),
          h("td.number.soft", counted(row.steps, "step")),
        ]
      : h(
          "td.infeasible",
          { colspan: 3, title: row.reason },
          h("span", `Infeasible: ${row.reason}`),
        );
  return h(
    "div.baselines",
    h("h2", "Beside other rules ", source("estimated")),
    h(
      "table",
      rows.map(([label, row]) =>
        h("tr", { class: row === own && "own" }, h("th", { scope: "row" }, label), cells(row)),
      ),
    ),
  );
}

function shares(model) {
  const devices = [...model.devices.values()];
  const total = devices.reduce((sum, device) => sum + device.time_us, 0) || 1;
  const row = (device) =>
    h(
      "tr",
      { class: !device.operations && "idle" },
      h("th", { scope: "row" }, deviceChip(device), device.simulated && source("simulated")),
      h("td.bar", meter(device.time_us / total, device.colour)),
      h(
        "td.number",
        { title: time(device.time_us) },
        device.operations ? percent(device.time_us / total) : "–",
      ),
      h("td.number.soft", device.operations ? counted(device.operations, "op") : "unused"),
    );
  return h(
    "div.shares",
    h("h2", "Share of the time ", source("estimated")),
    h("table", devices.map(row)),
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
  const [otherName, otherValue] =
    plan.objective === "latency"
      ? ["Estimated energy", cost(plan.estimate.energy, "energy")]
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
      "Estimated hops",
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

function aboutCosts({ measured, imported, timed_us: timed }) {
  return [
    measured.length > 0 &&
      `The estimates rest on costs that hetplan tune measured for ${listed(measured)}. `,
    imported !== undefined &&
      `The estimates rest on imported times, not measured here, for ${listed(imported)}. `,
    timed !== undefined && [`Timed whole, this plan took ${time(timed)} `, source("measured")],
  ];
}

function notes(plan) {
  const unbound = Object.values(plan.model.shapes).some((dims) =>
    dims?.some((dim) => typeof dim !== "number"),
  );
  const list = (items) =>
    h(
      "ul",
      items.map((item) => h("li", item)),
    );
  return [
    plan.warnings?.length > 0 &&
      h(
        "div.note.warnings",
        h("b", "Check the system file. This plan takes it as written."),
        firstFew(plan.warnings, 5, list),
      ),
    plan.costs && h("p.note", aboutCosts(plan.costs)),
    !plan.runnable && h("p.note", `This plan cannot be run: ${plan.not_runnable_reason}.`),
    unbound && h("p.note", "Some input dimensions are unbound. Fixing them may open more devices."),
    plan.assumptions.length > 0 &&
      h(
        "details.note",
        h(
          "summary",
          `The estimates and the bound rest on ${counted(plan.assumptions.length, "assumption")}`,
        ),
        firstFew(plan.assumptions, 30, list),
      ),
  ];
}
