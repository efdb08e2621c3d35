// Asks for a new plan.

import { Activity } from "./activity.js";
import { job } from "./api.js";
import { h } from "./dom.js";
import { draft, kept, remember } from "./draft.js";
import { STRATEGIES } from "./format.js";
import { ModelPicker } from "./model-picker.js";
import { panel } from "./parts.js";
import { planAddress } from "./routes.js";
import { SystemPicker } from "./system-picker.js";

const OBJECTIVES = [
  ["latency", "Latency", "One answer, step after step"],
  ["makespan", "Makespan", "One answer, devices side by side"],
  ["throughput", "Throughput", "Many requests in flight"],
  ["energy", "Energy", "The least per answer"],
];

export function planForm({ examples, models, systems }, leaving) {
  const activity = new Activity(leaving);
  const submit = h("button.primary", "Plan");
  const system = new SystemPicker(systems, leaving);
  const onChange = () => (submit.disabled = !picker.model || picker.isBusy);
  const onDimensions = () => (system.sizes = picker.dimensions?.sizes ?? "fixed");
  const onModel = (isNew = true) => {
    // An error of the last model's would mislead.
    if (!activity.isBusy) activity.cancel();
    system.suit(picker.model, examples.find(({ name }) => name === draft.example)?.system, isNew);
    onDimensions();
  };
  const onSystems = (files) => system.add(files);
  const picker = new ModelPicker(examples, models, leaving, { onChange, onModel, onSystems });
  onChange();
  onModel(false);
  const onsubmit = (event) => {
    event.preventDefault();
    const dimensions = picker.dimensions.read();
    if (!dimensions) return;
    const fields = new FormData(event.target);
    const number = (name, scale = 1) =>
      fields.get(name) ? Number(fields.get(name)) * scale : undefined;
    const request = {
      model: picker.model.id,
      ...dimensions,
      ...system.read(),
      objective: fields.get("objective"),
      strategy: fields.get("strategy"),
      effort: number("effort"),
      pool_limit: number("pool_limit"),
      deadline_us: number("deadline_ms", 1000),
      hint: fields.get("hints").match(/\S.*/g) ?? [],
    };
    const work = async (progress) =>
      (location.hash = planAddress((await job("plans", request, progress)).id));
    activity.run("Planning", work, { key: JSON.stringify(request) });
  };
  const form = h(
    "form.request",
    { onsubmit },
    h("fieldset", { oninput: onDimensions }, h("legend", "Model"), picker.element),
    h("fieldset", h("legend", "System"), system.element),
    h("fieldset", h("legend", "Objective"), h("div.objectives", OBJECTIVES.map(objective))),
    moreOptions(),
    h("div.submit", submit, activity.element),
  );
  return panel("New plan", {}, form);
}

function objective([value, label, meaning]) {
  const checked = value === (draft.objective ?? "latency");
  const onchange = () => remember({ objective: value });
  return h(
    "label",
    h("input", { type: "radio", name: "objective", value, checked, onchange }),
    h("b", label),
    h("span.hint", meaning),
  );
}

function moreOptions() {
  const named = (tag, attributes, ...content) => kept(attributes.name, h(tag, attributes, content));
  const number = (label, name, step, placeholder) =>
    h("label.field", label, named("input", { type: "number", name, min: 0, step, placeholder }));
  const strategies = Object.entries(STRATEGIES).map(([value, label]) =>
    h("option", { value }, label),
  );
  const details = h(
    "details",
    h("summary", "More options"),
    h(
      "div.options",
      h("label.field", "Strategy", named("select", { name: "strategy" }, strategies)),
      number("Search effort", "effort", "any", "1"),
      number("Pool limit, in bytes", "pool_limit", 1, "none"),
      number("Least energy within, in ms", "deadline_ms", "any", "no deadline"),
      h(
        "label.field.wide",
        "Likely shapes of tensors whose size depends on values, one a line",
        named("textarea", {
          name: "hints",
          rows: 2,
          placeholder: "NAME=1,3,224,224",
          spellcheck: "false",
        }),
      ),
    ),
  );
  // What is kept from an earlier plan must not shape the next one unseen.
  details.open = [...details.querySelectorAll("[name]")].some(
    ({ value }) => value && value !== "search",
  );
  // A browser cannot point at a wrong value that is folded away.
  details.addEventListener("invalid", () => (details.open = true), true);
  return details;
}
