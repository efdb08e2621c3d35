// The plans that the service holds, newest first, each with all that it was asked for.

import { Activity } from "./activity.js";
import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { STRATEGIES, bytes, cost, costOf, count, counted, shape, time } from "./format.js";
import { moment, rarestFirst, twinMarks } from "./likeness.js";
import { empty, link, panel, source } from "./parts.js";
import { planAddress } from "./routes.js";

const PAGE = 20;
// Of each kind: shapes, pins, and so on.
const MOST_TRAITS = 3;

export function earlierPlans(leaving) {
  const activity = new Activity(leaving);
  const [list, plans] = [h("div"), []];
  const load = (cursor) => {
    const work = async ({ signal }) => {
      const after = cursor === undefined ? "" : `&cursor=${cursor}`;
      const page = await call("GET", `plans?limit=${PAGE}${after}`, { signal });
      const firstNew = plans.length;
      plans.push(...page.items);
      fill(
        list,
        plans.length
          ? h("ul", rows(plans))
          : empty("No plans yet. Each one that you make is listed here, with a link to pass on."),
        page.next_cursor !== null &&
          h(
            "p.more",
            link("Show older plans", () => load(page.next_cursor)),
          ),
      );
      if (after) list.querySelectorAll("li a")[Math.min(firstNew, plans.length - 1)].focus();
    };
    activity.run("Loading", work, { retry: () => load(cursor), cancellable: false });
  };
  load();
  return panel("Earlier plans", {}, h("div.history", list, activity.element));
}

function rows(plans) {
  const modelMark = twinMarks(
    plans,
    (plan) => plan.model,
    (plan) => plan.model_id,
  );
  const systemMark = twinMarks(
    plans,
    (plan) => plan.system,
    (plan) => plan.system_sha256,
  );
  const traits = new Map(plans.map((plan) => [plan, traitsOf(plan)]));
  const peers = Map.groupBy(
    plans.map((plan) => Object.assign(new Set(traits.get(plan).flat()), { model: plan.model })),
    ({ model }) => model,
  );
  const mark = (text, title) => text && h("code.soft", { title }, ` ${text}`);
  return plans.map((plan) => {
    const isSimulated = plan.devices.some((device) => plan.simulated.includes(device));
    const shown = traits.get(plan).map((kind) => chips(rarestFirst(kind, peers.get(plan.model))));
    return h(
      "li",
      h(
        "p",
        h("a", { href: planAddress(plan.id) }, h("bdi", plan.model)),
        mark(modelMark(plan), "Another model here has this name"),
        h("span.soft", " on "),
        h("bdi", plan.system),
        mark(systemMark(plan), "Another system here has this name"),
      ),
      h(
        "p.number",
        source(isSimulated ? "simulated" : "estimated"),
        " ",
        h("b", cost(costOf(plan), plan.objective)),
      ),
      h(
        "p.hint",
        plan.name && [h("b", plan.name), " · "],
        `${plan.objective} · ${counted(plan.steps, "step")} · `,
        h("time", { datetime: plan.created }, moment(plan.created)),
      ),
      h("p.traits", shown),
    );
  });
}

function chips(traits) {
  const rest = traits.slice(MOST_TRAITS);
  return [
    traits.slice(0, MOST_TRAITS).map((trait) => h("span", trait)),
    rest.length > 0 &&
      h("span", { title: rest.slice(0, 40).join("\n") }, `and ${count(rest.length)} more`),
  ];
}

/** A list for each kind. A plan from an earlier release has none but its strategy. */
function traitsOf({ strategy, signature, shapes, hints, options, costs_sha256: costs }) {
  const { relaxed, effort = 1, pool_limit, deadline_us, context, pins, state } = options ?? {};
  const each = (pairs, spell) => Object.entries(pairs ?? {}).map((pair) => spell(...pair));
  const settings = [
    strategy !== "search" && STRATEGIES[strategy],
    signature && `signature ${signature}`,
    relaxed && "float16",
    effort !== 1 && `effort ${effort}`,
    Number.isFinite(pool_limit) && `pool within ${bytes(pool_limit)}`,
    Number.isFinite(deadline_us) && `least energy within ${time(deadline_us)}`,
    context && `up to ${counted(context, "token")}`,
    costs && `costs #${costs.slice(0, 6)}`,
    state && !Object.keys(state).length && "no state",
  ];
  return [
    each(shapes, (name, dims) => `${name} ${shape(dims)}`),
    each(pins, (name, device) => `${name} pinned to ${device}`),
    each(state, (input, output) => `state ${input}=${output}`),
    each(hints, (name, dims) => `${name} likely ${shape(dims)}`),
    ...settings.filter(Boolean).map((setting) => [setting]),
  ];
}
