// What was planned: the model, the system, the options and the inputs.

import { button, download, h } from "./dom.js";
import { STRATEGIES, bytes, count, counted, shape, time } from "./format.js";

export function heading(plan, tools) {
  const { options, model, state = [] } = plan;
  const pins = Object.keys(options.pins).length;
  const settings = [
    `${plan.objective} objective`,
    plan.strategy === "search" ? "search" : STRATEGIES[plan.strategy],
    options.relaxed && "float16 allowed",
    options.deadline_us !== undefined && `within ${time(options.deadline_us)}`,
    options.pool_limit !== undefined && `pool at most ${bytes(options.pool_limit)}`,
    options.context !== undefined && `context of ${count(options.context)} tokens`,
    state.length > 0 && counted(state.length, "state tensor"),
    pins > 0 && counted(pins, "pin"),
  ].filter(Boolean);
  const fedBy = new Map(state.map(({ input, output }) => [input, output]));
  // State comes last, since a decoder has dozens.
  const inputs = Object.entries(model.shapes)
    .sort(([a], [b]) => fedBy.has(a) - fedBy.has(b))
    .map(
      ([name, dims]) => `${name} ${shape(dims)}${fedBy.has(name) ? ` ← ${fedBy.get(name)}` : ""}`,
    );
  const save = () =>
    download("plan.json", "application/json", `${JSON.stringify(plan, null, 2)}\n`);
  return h(
    "div.heading",
    h(
      "div",
      h(
        "h1",
        h("bdi", { title: model.name }, model.name),
        h("span", "on"),
        h("bdi", plan.system.name),
      ),
      h(
        "p",
        h("span", settings.join(" · ")),
        h("code", { title: inputs.join("\n") }, inputs.join("   ")),
      ),
    ),
    h("div.tools", tools, button("Save plan.json", save)),
  );
}
