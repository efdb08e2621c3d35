// What qualifies the summary: warnings, state, the reach of a fit, and assumptions.

import { h } from "./dom.js";
import { bytes, count, counted, inPageTerms, listed, percent, time } from "./format.js";
import { firstFew, sentence, source } from "./parts.js";

// A range, such as 160..640, or a list, such as 160/320.
const VARYING = /^\d+(\.\.\d+|(\/\d+)+)$/;
const MOST_UNLIKE_NAMED = 5;

export function notes({ plan, isIllustrative }) {
  const dims = Object.values(plan.model.shapes).flatMap((each) => each ?? []);
  const isUnbound = (dim) => typeof dim !== "number" && !VARYING.test(dim);
  const list = (items) =>
    h(
      "ul",
      items.map((item) => h("li", inPageTerms(item))),
    );
  const lines = [
    isIllustrative && `${plan.system.name} is an illustrative system: its speeds are made up.`,
    plan.costs && aboutCosts(plan.costs),
    plan.uncertainty?.unlike.length > 0 && aboutUnlike(plan),
    plan.generation && aboutGeneration(plan.generation),
    dims.some((dim) => VARYING.test(dim)) && aboutSizes(plan),
    plan.state && aboutState(plan.state),
    plan.together &&
      `It was planned together with others: ${listed(plan.together.models)} share the devices. Planning it again here plans it alone.`,
    !plan.runnable && ["This plan cannot be run: ", sentence(plan.not_runnable_reason)],
    dims.some(isUnbound) && "Some input dimensions are unbound. Fixing them may open more devices.",
  ];
  return [
    plan.warnings?.length > 0 &&
      h(
        "div.note.warnings",
        h("b", "Check the system file and the inputs. This plan takes them as written."),
        firstFew(plan.warnings, 5, list),
      ),
    lines.filter(Boolean).map((line) => h("p.note", line)),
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

function aboutCosts({ measured, imported, timed_us: timed }) {
  return [
    measured.length > 0 &&
      `The estimates rest on costs that hetplan tune measured for ${listed(measured)}. `,
    imported !== undefined &&
      `The estimates rest on imported times, not measured here, for ${listed(imported)}. `,
    timed !== undefined && [`Timed whole, this plan took ${time(timed)} `, source("measured")],
  ];
}

function aboutUnlike({ uncertainty: { unlike }, estimate }) {
  const sum = (key) => unlike.reduce((total, each) => total + each[key], 0);
  const kinds = unlike.map(
    (each) => `${each.reason === "size" ? "so large a " : ""}${each.type} on ${each.device}`,
  );
  return `The fit’s error may be larger for ${counted(sum("operations"), "operation")}, ${percent(sum("time_us") / estimate.latency_us)} of the time, unlike any that it saw: ${listed(kinds, MOST_UNLIKE_NAMED)}.`;
}

function aboutGeneration({ context, tokens_per_second: rate, first_token_us, prompt_tokens }) {
  return `At a context of ${count(context)} tokens: an estimated ${rate.toFixed(1)} tokens a second, and ${time(first_token_us)} to the first after a prompt of ${count(prompt_tokens)}.`;
}

function aboutSizes({ assumptions, steps }) {
  const priced = assumptions.find((each) => each.startsWith("costs are for"));
  const prepared = new Map(steps.filter((step) => step.sizes).map((s) => [s.device, s.sizes]));
  return [
    `One plan serves all the sizes given${priced ? `: ${priced}` : ""}.`,
    [...prepared].map(
      ([device, sizes]) =>
        ` ${device} needs static shapes, and is prepared for each of ${sizes} sizes.`,
    ),
  ];
}

function aboutState(state) {
  const home = ({ device, in_place: inPlace, resident }) =>
    `on ${device}, ${inPlace ? "updated in place" : "double-buffered"}${resident ? "" : " and crossing at each run"}`;
  return [...Map.groupBy(state, home)].map(([where, kept]) => {
    const size = kept.reduce((total, each) => total + each.bytes, 0);
    return `State: ${bytes(size)} a session in ${counted(kept.length, "tensor")} ${where}. `;
  });
}
