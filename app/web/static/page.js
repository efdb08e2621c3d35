// The entry of the live page: shows the start page or a plan, by the address.

import { Activity } from "./activity.js";
import { fill, h } from "./dom.js";
import { livePlan } from "./live-plan.js";
import { masthead } from "./parts.js";
import { currentPlan } from "./routes.js";
import { startPage } from "./start-page.js";

const main = h("main", { tabindex: -1 });
let visit = new AbortController();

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
