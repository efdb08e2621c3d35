// The entry of the live page: shows the start page or a plan, by the address.

import { Activity } from "./activity.js";
import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { planForm } from "./form.js";
import { earlierPlans } from "./history.js";
import { livePlan } from "./live-plan.js";
import { masthead } from "./parts.js";
import { currentPlan } from "./routes.js";

const main = h("main", { tabindex: -1 });
let visit = new AbortController();

async function startPage(signal) {
  const paths = ["examples", "models?limit=50", "systems?limit=1000"];
  const [examples, models, systems] = await Promise.all(
    paths.map(async (path) => (await call("GET", path, { signal })).items),
  );
  return [
    h(
      "div.heading",
      h(
        "div",
        h("h1", "Plan a model"),
        h("p", "Split a neural network across devices, see how good the split is, and run it."),
      ),
    ),
    h("div.start", planForm({ examples, models, systems }, signal), earlierPlans(signal)),
  ];
}

function show() {
  // This stops the jobs and closes the execution of whatever was shown.
  visit.abort();
  const { signal } = (visit = new AbortController());
  const plan = currentPlan();
  const activity = new Activity(signal);
  document.title = "hetplan";
  fill(main, h("div.loading", activity.element));
  scrollTo(0, 0);
  const work = async () => {
    const content = await (plan ? livePlan(plan, signal) : startPage(signal));
    if (!signal.aborted) fill(main, content).focus({ preventScroll: true });
  };
  activity.run(plan ? "Opening the plan" : "Loading", work, { retry: show, cancellable: false });
}

const links = h(
  "nav",
  { "aria-label": "Site" },
  h("a", { href: "#/" }, "Plans"),
  h("a", { href: "docs" }, "API"),
);
document.body.append(masthead("#/", links), main);
addEventListener("hashchange", show);
addEventListener("pagehide", () => visit.abort());
addEventListener("pageshow", (event) => event.persisted && show());
show();
