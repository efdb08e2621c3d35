// Asks for a new plan.

import { Activity } from "./activity.js";
import { call, job } from "./api.js";
import { button, fill, h } from "./dom.js";
import { STRATEGIES, listed } from "./format.js";
import { modelPicker } from "./model-picker.js";
import { panel } from "./parts.js";
import { planAddress } from "./routes.js";

const OBJECTIVES = [
  ["latency", "Latency", "One answer, step after step"],
  ["makespan", "Makespan", "One answer, devices side by side"],
  ["throughput", "Throughput", "Many requests in flight"],
  ["energy", "Energy", "The least per answer"],
];

export function planForm({ examples, models, systems }, leaving) {
  const activity = new Activity(leaving);
  const submit = h("button.primary", { disabled: true }, "Plan");
  const picker = modelPicker(examples, models, leaving, () => (submit.disabled = !picker.model));
  const system = systemField(systems, leaving);
  const onsubmit = (event) => {
    event.preventDefault();
    const fields = new FormData(event.target);
    const number = (name, scale = 1) =>
      fields.get(name) ? Number(fields.get(name)) * scale : undefined;
    const request = {
      model: picker.model.id,
      shapes: picker.shapes(),
      system: fields.get("system"),
      objective: fields.get("objective"),
      strategy: fields.get("strategy"),
      relaxed: fields.has("relaxed"),
      effort: number("effort"),
      pool_limit: number("pool_limit"),
      deadline_us: number("deadline_ms", 1000),
      hint: fields.get("hints").match(/\S.*/g) ?? [],
    };
    activity.run(
      "Planning",
      async (progress) => (location.hash = planAddress((await job("plans", request, progress)).id)),
    );
  };
  const objective = ([value, label, meaning], i) =>
    h(
      "label",
      h("input", { type: "radio", name: "objective", value, checked: i === 0 }),
      h("b", label),
      h("span.hint", meaning),
    );
  const form = h(
    "form.request",
    { onsubmit },
    h("fieldset", h("legend", "Model"), picker.element),
    h("fieldset", h("legend", "System"), system),
    h("fieldset", h("legend", "Objective"), h("div.objectives", OBJECTIVES.map(objective))),
    moreOptions(),
    h("div.submit", submit, activity.element),
  );
  return panel("New plan", {}, form);
}

function systemField(offered, leaving) {
  const activity = new Activity(leaving);
  const systems = new Map(offered.map((system) => [system.name, system]));
  const [select, about] = [h("select", { name: "system", "aria-label": "System" }), h("p.hint")];
  const describe = () => {
    const { description, devices, simulated } = systems.get(select.value);
    fill(
      about,
      `${description} Devices: ${listed(devices.map((name) => (simulated.includes(name) ? `${name} (simulated)` : name)))}.`,
    );
  };
  const offer = (chosen) => {
    fill(
      select,
      [...systems.keys()].map((name) =>
        h("option", { value: name, selected: name === chosen }, name),
      ),
    );
    describe();
  };
  const file = h("input", { type: "file", hidden: true, "aria-label": "System file" });
  file.addEventListener("change", async () => {
    await activity.run("Reading the system", async ({ signal }) => {
      const system = await call("POST", "systems", { body: file.files[0], signal });
      systems.set(system.name, system);
      offer(system.name);
    });
    file.value = "";
  });
  select.addEventListener("change", describe);
  offer(offered.find((system) => system.default)?.name);
  return h(
    "div.stack",
    h(
      "div.beside",
      select,
      button("Add from a file", () => file.click()),
      file,
    ),
    about,
    activity.element,
  );
}

function moreOptions() {
  const number = (label, name, step, placeholder) =>
    h("label.field", label, h("input", { type: "number", name, min: 0, step, placeholder }));
  const strategies = Object.entries(STRATEGIES).map(([value, label]) =>
    h("option", { value }, label),
  );
  const details = h(
    "details",
    h("summary", "More options"),
    h(
      "div.options",
      h("label.field", "Strategy", h("select", { name: "strategy" }, strategies)),
      number("Search effort", "effort", "any", "1"),
      number("Pool limit, in bytes", "pool_limit", 1, "none"),
      number("Least energy within, in ms", "deadline_ms", "any", "no deadline"),
      h(
        "label.field.wide",
        "Likely shapes of tensors whose size depends on values, one a line",
        h("textarea", {
          name: "hints",
          rows: 2,
          placeholder: "NAME=1,3,224,224",
          spellcheck: "false",
        }),
      ),
      h(
        "label.check",
        h("input", { type: "checkbox", name: "relaxed" }),
        "Allow float32 to run as float16",
      ),
    ),
  );
  // A browser cannot point at a wrong value that is folded away.
  details.addEventListener("invalid", () => (details.open = true), true);
  return details;
}
