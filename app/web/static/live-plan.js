// A stored plan: the report's view, and with it pins, runs, and advice that is worked out on demand.

import { Activity } from "./activity.js";
import { adviceTable } from "./advice.js";
import { call, job } from "./api.js";
import { difference } from "./difference.js";
import { button, fill, h } from "./dom.js";
import { frontier } from "./frontier.js";
import { PlanModel } from "./model.js";
import { empty } from "./parts.js";
import { Pins } from "./pins.js";
import { planView } from "./plan-view.js";
import { planAddress } from "./routes.js";
import { Stepper } from "./stepper.js";

// Above this, planning again and again takes long enough that the reader should ask for it.
const MOST_OPERATIONS_UNASKED = 1500;

// By path. A stored plan never changes.
const analyses = new Map();

export async function livePlan({ id, since }, leaving) {
  const [view, before] = await Promise.all([
    call("GET", `plans/${id}/view`, { signal: leaving }),
    // The plan is worth showing even if the earlier one has gone.
    since && call("GET", `plans/${since}`, { signal: leaving }).catch(() => null),
  ]);
  const model = new PlanModel(view);
  const { plan } = model;
  const [planning, advising, tracing] = [0, 1, 2].map(() => new Activity(leaving));

  const replan = (changes) => {
    // Jobs take turns, and this is the one that the reader waits for.
    for (const each of [advising, tracing]) each.cancel();
    const { shapes, hints } = plan.model;
    const request = {
      ...view.origin,
      ...plan.options,
      shapes,
      hints,
      objective: plan.objective,
      strategy: plan.strategy,
      ...changes,
    };
    planning.run(
      "Planning",
      async (progress) =>
        (location.hash = planAddress((await job("plans", request, progress)).id, view.id)),
    );
  };
  const analysis = (activity, route, body, labels, draw) =>
    onDemand(
      activity,
      `plans/${view.id}/${route}`,
      body,
      labels,
      draw,
      model.operations.size <= MOST_OPERATIONS_UNASKED,
    );
  const planPoint = (point) =>
    replan({
      strategy: "search",
      objective: point.objective,
      deadline_us: point.deadline_us ?? null,
    });
  const pins = new Pins(model, planning, (chosen) => replan({ pins: chosen }));

  document.title = `${plan.model.name} on ${plan.system.name} · hetplan`;
  const content = planView(model, {
    signal: leaving,
    tools: [pins.clearButton(), button("Delete", () => remove(view.id, planning))],
    difference:
      before?.model.sha256 === plan.model.sha256 ? (list) => difference(model, before, list) : null,
    pinButton: (op, device) => pins.button(op, device),
    stepper: new Stepper(model, view.id, leaving).element,
    advice: analysis(
      advising,
      "advise",
      { effort: plan.options.effort },
      ["Find what to change", "Trying changes"],
      adviceTable,
    ),
    frontier: analysis(
      tracing,
      "compare",
      { strategies: ["search"] },
      ["Trace the frontier", "Planning under deadlines"],
      (comparison) => frontier(comparison, plan, planPoint),
    ),
  });
  return [content, pins.tray];
}

function remove(id, activity) {
  if (!confirm("Delete this plan from the service? Its link will stop working.")) return;
  activity.run("Deleting", async ({ signal }) => {
    await call("DELETE", `plans/${id}`, { signal });
    location.replace("#/");
  });
}

/** If `isCheap`, it starts once it is scrolled into sight. */
function onDemand(activity, path, body, [invitation, label], draw, isCheap) {
  const holder = h("div.on-demand");
  const sight = new IntersectionObserver(
    (entries) => entries.some((entry) => entry.isIntersecting) && start(),
  );
  const start = async () => {
    sight.disconnect();
    if (
      await activity.run(
        label,
        async (progress) => analyses.set(path, await job(path, body, progress)),
        { retry: start },
      )
    ) {
      fill(holder, draw(analyses.get(path)));
    }
  };
  if (analyses.has(path)) return draw(analyses.get(path));
  if (isCheap) sight.observe(holder);
  return fill(
    holder,
    activity.element,
    empty("This plans the model several more times.", button(invitation, start)),
  );
}
