// The start page: the example if the service has one, the form, and earlier plans.

import { call } from "./api.js";
import { freshDimensions } from "./dimensions.js";
import { h } from "./dom.js";
import { draft, remember } from "./draft.js";
import { planForm } from "./form.js";
import { cost, costOf } from "./format.js";
import { earlierPlans } from "./history.js";
import { planAddress } from "./routes.js";
import { installing } from "./suitability.js";

export async function startPage(signal) {
  const items = async (path) => (await call("GET", path, { signal })).items;
  const ifThere = (path) => call("GET", path, { signal }).catch(() => null);
  const [examples, models, systems, onChip, simulated] = await Promise.all([
    ...["examples", "models?limit=200", "systems?limit=1000"].map(items),
    // The plans of `serve --example`.
    ...["plans/chip-example", "plans/example"].map(ifThere),
  ]);
  const opening = onChip ?? simulated;
  const wanted = draft.model ?? opening?.model.sha256;
  const model =
    wanted && (models.find(({ id }) => id === wanted) ?? (await ifThere(`models/${wanted}`)));
  if (model && !models.includes(model)) models.push(model);
  if (model && !draft.model) {
    const example = examples.find(({ name }) => name === model.name)?.name;
    remember({ model: model.id, example, ...freshDimensions(model) });
  }
  return [
    h(
      "div.heading",
      h(
        "div",
        h("h1", "Plan a model"),
        h(
          "p",
          "Bring a model and pick a chip. See what should run where, then download the file to deploy.",
        ),
      ),
    ),
    opening && invitation(opening, systems, examples),
    h("div.start", planForm({ examples, models, systems }, signal), earlierPlans(signal)),
  ];
}

function invitation(plan, systems, examples) {
  const isMadeUp = systems.find(({ name }) => name === plan.system.name)?.kind === "illustrative";
  const lacking = isMadeUp && examples.find(({ install }) => install);
  // Where a compiler prices plans whole, priority order is that compiler's own placement.
  const theirs = plan.compiler && !Object.keys(plan.options.pins).length && plan.baselines.priority;
  const figure = (value) => h("b", cost(value, plan.objective));
  return h(
    "aside.panel.invitation",
    { "aria-label": "Example" },
    h(
      "p",
      h("b", h("bdi", plan.model.name), " on ", h("bdi", plan.system.name)),
      isMadeUp && ", an illustrative system,",
      " is planned already: an estimated ",
      figure(costOf(plan)),
      theirs?.feasible && [
        ", against ",
        figure(theirs.cost),
        ` as ${plan.compiler.name} places it by itself`,
      ],
      ".",
    ),
    h("a.button", { href: planAddress(plan.id) }, "Open the example"),
    lacking &&
      installing(
        "p.hint",
        `The example for a real chip, ${lacking.name} on ${lacking.system}, needs its vendor’s compiler.`,
        lacking.install,
      ),
  );
}
