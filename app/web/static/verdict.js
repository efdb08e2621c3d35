// What the plan gains over the vendor's own placement, the host alone and the usual rules.

import { allBases, basesOf, basisTags } from "./basis.js";
import { h } from "./dom.js";
import { FIGURES, STRATEGIES, cost, costOf, counted, inPageTerms, listed } from "./format.js";
import { meter, sentence, source } from "./parts.js";

const SAME = 0.005;
const MOST_GUESSES_NAMED = 2;

/** `vendor` is absent while `asking` shows the work on it. `allowFloat16` is a button. */
export function headline(model, vendor, { asking, allowFloat16 }) {
  const { plan, vendorName } = model;
  const figure = FIGURES[plan.objective];
  const own = cost(costOf(plan), plan.objective);
  const bases = [...basesOf(model.top.steps), ...(vendor?.bases ?? [])];
  const madeUp = model.isIllustrative && source("illustrative", "The speeds are made up.");
  const tags = [h("p.tags", basisTags(bases), simulatedTag(model), madeUp), aboutGuesses(model)];
  const gain = vendorName && gainOver(plan, vendor);
  if (!gain) {
    const [number, unit] = own.split(" ");
    return [
      h("h2", `Estimated ${figure.name}`),
      h("p.big", { title: figure.meaning }, number, " ", h("small", unit)),
      tags,
      !plan.steps.length &&
        h("p", "Nothing is left to run: each output is an input or a constant."),
      overRule(model, "host", "the host alone"),
      !vendorName && overRule(model, "nnapi", "NNAPI’s rule"),
      vendor?.reason && h("p.soft", `${vendorName} is not known: `, sentence(vendor.reason)),
      asking,
    ];
  }
  return [
    h("h2", `Beside ${vendorName}`),
    h("p.big", gain.isLevel ? "No gain" : [gain.factor, " ", h("small", gain.word)]),
    h(
      "p",
      { title: figure.meaning },
      `Estimated ${figure.name} `,
      h("b", own),
      `, against ${cost(vendor.cost, plan.objective)}`,
    ),
    tags,
    overRule(model, "host", "the host alone"),
    !vendor.feasible && h("p.soft", "Its placement breaks a limit: ", sentence(vendor.reason)),
    vendor.float16 &&
      h(
        "p.aside",
        "Left to itself, it computes float32 as float16. This plan may not. ",
        allowFloat16,
      ),
  ];
}

function aboutGuesses({ guessedShapes: guesses, plan }) {
  if (!guesses.length) return null;
  const named = listed(
    guesses.map((guess) => guess.join(" ")),
    MOST_GUESSES_NAMED,
  );
  const isHinted = guesses.every(([name]) => Object.hasOwn(plan.model.hints, name));
  return h("p.aside", `For ${isHinted ? "the likely shape" : "a guess"}: `, h("bdi", named));
}

function simulatedTag(model) {
  const used = [...model.devices.values()].filter((each) => each.simulated && each.operations);
  const title = `This machine’s processor stands in for ${listed(used.map((each) => each.name))} in a run.`;
  return used.length > 0 && source("simulated", title);
}

function gainOver(plan, other) {
  if (!other?.cost || !costOf(plan)) return null;
  const ratio = other.cost / costOf(plan);
  const [better, worse] = plan.objective === "energy" ? ["less", "more"] : ["faster", "slower"];
  return {
    isLevel: Math.abs(ratio - 1) < SAME,
    factor: `${Math.max(ratio, 1 / ratio).toFixed(2)}×`,
    word: ratio > 1 ? better : worse,
  };
}

function overRule(model, key, name) {
  const gain = !isThePlan(model, key) && gainOver(model.plan, model.baselines[key]);
  if (!gain) return null;
  if (gain.isLevel) return h("p", `Level with ${name}`);
  const [host] = model.devices.values();
  const tags = key === "host" && basisTags(host.bases);
  return h("p", h("b", gain.factor), ` ${gain.word} than ${name} `, tags);
}

/** With pins, a rule's plan is no longer what the rule itself would do. */
function isThePlan({ plan, baselines }, key) {
  return key === plan.strategy && baselines[key]?.cost === plan.baselines[key]?.cost;
}

export function baselines(model, vendor) {
  const { plan, vendorName } = model;
  const own = { feasible: true, cost: costOf(plan), steps: plan.steps.length };
  // The priority order is a stand-in for a vendor's placement.
  const keys = vendorName ? ["nnapi", "host"] : ["nnapi", "priority", "host"];
  const rows = [
    ["This plan", own],
    ...(vendor?.cost === undefined ? [] : [[model.vendorLabel, vendor]]),
    ...keys
      .filter((key) => model.baselines[key] && !isThePlan(model, key))
      .map((key) => [STRATEGIES[key], model.baselines[key]]),
  ];
  const most = Math.max(...rows.map(([, row]) => row.cost ?? 0)) || 1;
  const cells = (row) => {
    const reason = row.feasible ? null : inPageTerms(row.reason);
    if (row.cost === undefined)
      return h("td.infeasible", { colspan: 3, title: reason }, h("span", `Infeasible: ${reason}`));
    return [
      h("td.bar", meter(row.cost / most, row === own ? "own" : "other")),
      h("td.number", cost(row.cost, plan.objective)),
      h("td.number.soft", { title: reason }, reason ? "over a limit" : counted(row.steps, "step")),
    ];
  };
  return [
    h("h2", "Beside other placements"),
    h(
      "table",
      rows.map(([label, row]) =>
        h("tr", { class: row === own && "own" }, h("th", { scope: "row" }, label), cells(row)),
      ),
    ),
    h(
      "p.tags",
      source("estimated"),
      basisTags([...allBases(model), ...(vendor?.bases ?? [])]),
      Object.keys(plan.options.pins).length > 0 && h("span.hint", "The others have no pins."),
    ),
  ];
}
