// What to change in the system or the model, ranked by what planning again gains.

import { h } from "./dom.js";
import { FIGURES, cost, count, counted, percent } from "./format.js";
import { empty, firstFew, meter, table } from "./parts.js";

export function adviceTable(advice) {
  const [footing] = advice.models;
  const { objective } = footing;
  const best = advice.suggestions[0]?.gain;
  const row = ({ change, gain, models: [after] }) => [
    h("span.change", change),
    h("span.gain", meter(gain / best, "own"), percent(gain)),
    percent(after.proven_gain),
    cost(after.cost, objective),
    count(after.steps),
  ];
  const figure = FIGURES[objective].name;
  const headers = [
    "Change",
    ">Gain",
    ">Proven",
    `>${figure[0].toUpperCase()}${figure.slice(1)}`,
    ">Steps",
  ];
  const remedy = footing.strategy === "search" ? "A longer search" : "The search strategy";
  return [
    footing.cost < footing.plan_cost * 0.999 &&
      h(
        "p.note",
        `${remedy} reaches ${cost(footing.cost, objective)} with no change at all. Gains start from there.`,
      ),
    best
      ? firstFew(advice.suggestions, 10, (some) => table(headers, some.map(row)))
      : empty("No change that was tried gains as much as 0.1%."),
    h(
      "p.caption",
      `Tried ${counted(advice.tried, "change")}. `,
      best &&
        "Gains do not add up. Proven is the part of a gain that no better search could find without the change.",
    ),
  ];
}
