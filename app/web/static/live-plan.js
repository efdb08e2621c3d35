// A stored plan: the report's view, and with it pins, runs, and advice that is worked out on demand.

import { Activity } from "./activity.js";
import { adviceTable } from "./advice.js";
import { call, job } from "./api.js";
import { difference } from "./difference.js";
import { button, fill, h } from "./dom.js";
import { fileGetter } from "./file-getter.js";
import { frontier } from "./frontier.js";
import { PlanModel } from "./model.js";
import { empty, link } from "./parts.js";
import { Pins } from "./pins.js";
import { planView } from "./plan-view.js";
import { remedies } from "./remedies.js";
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
  const [planning, advising, tracing, asking] = [0, 1, 2, 3].map(() => new Activity(leaving));

  const replan = async (changes = {}) => {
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
      pins: pins.chosen,
      ...changes,
    };
    const work = async (progress) => {
      pins.offer(null);
      try {
        location.hash = planAddress((await job("plans", request, progress)).id, view.id);
      } catch (error) {
        const retry = (more) => replan({ ...changes, ...more });
        if (error.code === "no_plan") pins.offer(remedies(request, error.message, retry));
        throw error;
      }
    };
    if (!(await planning.run("Planning", work, { key: JSON.stringify(request) })))
      pins.focusRemedy();
  };
  const askVendor = (show) => {
    const path = `plans/${view.id}/vendor`;
    const work = async (progress) => {
      if (!analyses.has(path)) analyses.set(path, await job(path, undefined, progress));
    };
    const ask = async () => {
      const options = { retry: ask, cancellable: false };
      if (await asking.run(`Asking for ${model.vendorName}`, work, options))
        show(analyses.get(path));
    };
    ask();
    return asking.element;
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
  const pins = new Pins(model, planning, replan);

  document.title = `${plan.model.name} on ${plan.system.name} · hetplan`;
  return planView(model, {
    signal: leaving,
    tools: [pins.clearButton(), button("Delete", () => remove(view.id, planning))],
    summary: {
      askVendor,
      allowFloat16: link("Allow it, and re-plan", () => replan({ relaxed: true })),
      getFile: fileGetter(model, view.id, leaving),
    },
    tray: pins.tray,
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
      (comparison) => frontier(comparison, model, planPoint),
    ),
  });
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
  const holder = h("div.on-demand", { tabindex: -1 });
  const sight = new IntersectionObserver(
    (entries) => entries.some((entry) => entry.isIntersecting) && start(),
  );
  const start = async () => {
    sight.disconnect();
    // The button that was pressed is about to go.
    if (holder.contains(document.activeElement)) holder.focus({ preventScroll: true });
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
