// The plans that the service holds, newest first.

import { Activity } from "./activity.js";
import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { STRATEGIES, cost, costOf, count } from "./format.js";
import { empty, link, panel, source, table } from "./parts.js";
import { planAddress } from "./routes.js";

const PAGE = 20;
const WHEN = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

export function earlierPlans(leaving) {
  const activity = new Activity(leaving);
  const [list, plans] = [h("div"), []];
  const load = (cursor) => {
    const work = async ({ signal }) => {
      const page = await call(
        "GET",
        `plans?limit=${PAGE}${cursor === undefined ? "" : `&cursor=${cursor}`}`,
        { signal },
      );
      plans.push(...page.items);
      fill(
        list,
        plans.length
          ? table(["Model", "System", "Objective", ">Steps", ">Estimate", ">Made"], plans.map(row))
          : empty("No plans yet. Each one that you make is listed here, with a link to pass on."),
        page.next_cursor !== null &&
          h(
            "p.more",
            link("Show older plans", () => load(page.next_cursor)),
          ),
      );
    };
    activity.run("Loading", work, { retry: () => load(cursor), cancellable: false });
  };
  load();
  return panel("Earlier plans", {}, h("div.history", list, activity.element));
}

function row(plan) {
  const isSimulated = plan.devices.some((device) => plan.simulated.includes(device));
  return [
    [
      h("a.clipped", { href: planAddress(plan.id), title: plan.model }, h("bdi", plan.model)),
      plan.name && h("span.clipped.hint", plan.name),
    ],
    h("span.beside", h("bdi.clipped", plan.system), isSimulated && source("simulated")),
    [
      plan.objective,
      plan.strategy !== "search" && h("span.clipped.hint", STRATEGIES[plan.strategy]),
    ],
    count(plan.steps),
    cost(costOf(plan), plan.objective),
    h("time.soft", { datetime: plan.created }, WHEN.format(new Date(plan.created))),
  ];
}
