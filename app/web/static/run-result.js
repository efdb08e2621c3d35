// What a run or an execution has given so far, with the inputs that made it.

import { button, download, fill, h } from "./dom.js";
import { bytes, counted, listed, shape, time } from "./format.js";
import { deviceChip, firstFew, name, source } from "./parts.js";
import { areSameInputs, inputsName } from "./run-inputs.js";
import { tensorList } from "./tensor-values.js";

const OUTPUTS_OPEN = 2;

export class RunResult {
  #model;
  #shown = null;
  #opened = new Map();
  #origin = h("p.caption.origin");
  #rest = h("div");
  status = h("p.status", { role: "status" });
  element = h("div.run-result", this.status, this.#origin, this.#rest);

  constructor(model) {
    this.#model = model;
    fill(
      this.status,
      h("span.soft", "Run it whole, or start an execution and go through it step by step."),
    );
    fill(this.#rest, expectedInputs(model), h("p.caption", stateRemark(model.plan)));
  }

  /** `report` is a run or an execution's state. `outputs` is its .npz, and `file` its inputs. */
  show(shown) {
    const { report, outputs, file } = (this.#shown = shown);
    const { temporaries = [], output_summaries: summaries, simulated } = report;
    const isUnderWay = report.done === false;
    this.element.classList.toggle("under-way", isUnderWay);
    fill(this.status, "state" in report ? stepStatus(this.#model, report) : runStatus(report));
    const remarks = [
      simulated.length > 0 &&
        `The service’s processor stood in for ${listed(simulated)}, so this time says nothing ` +
          "about real hardware.",
      "wall_us" in report &&
        !simulated.length &&
        "This is one run, and a first one is slow: hetplan bench gives figures to rely on.",
      stateRemark(this.#model.plan),
    ];
    const fallback = (event) => h("p.note", fallbackInWords(this.#model, report, event));
    fill(
      this.#rest,
      report.shapes_note && h("p.note.reshaped", report.shapes_note),
      firstFew(report.fallbacks, 4, (some) => some.map(fallback)),
      isUnderWay &&
        report.step && [
          h("div.subject", h("h3", temporaries.length ? "Live temporaries" : "No temporary is live")),
          tensorList(this.#model, "Live temporaries", temporaries, this.#opened, 0),
        ],
      !isUnderWay && [
        h("div.subject", h("h3", "Outputs"), saveButton(this.#model.plan, outputs, file)),
        tensorList(this.#model, "Outputs", summaries, this.#opened, OUTPUTS_OPEN),
      ],
      remarks.some(Boolean) && h("p.note", remarks.filter(Boolean).join(" ")),
    );
  }

  /** Names the inputs of what is shown, and says so if the `chosen` ones are others. */
  nameInputs(chosen) {
    if (!this.#shown) return;
    const { file, report } = this.#shown;
    const isStale = !areSameInputs(file, chosen);
    const isEarlier = isStale && file?.name === chosen?.name;
    const again = "state" in report ? "Start again" : "Run it again";
    fill(
      this.#origin,
      h("span.beside", "From ", isEarlier && "the earlier ", inputsName(file), !file && " (seed 0)"),
      isStale &&
        h("b.beside", `${again} to use `, isEarlier && "the new ", inputsName(chosen)),
    );
  }
}

function runStatus({ steps, wall_us: wall, estimated_us: estimate, simulated }) {
  return [
    h("b", `Ran ${counted(steps.length, "step")} in ${time(wall)}`),
    basis(simulated.length > 0),
    h("span.soft", `estimated ${time(estimate)}`),
  ];
}

function stepStatus(model, { step, done, next_step: next, failed_step: failed }) {
  if (failed !== null) return h("b", `Step ${failed} failed.`);
  const ahead = h("span.soft", done ? "Done." : `Next is step ${next}.`);
  if (!step) return [h("b", "Nothing has run yet."), ahead];
  const within = step.simulated_devices.filter((device) => device !== step.device);
  return [
    h("b", `Step ${step.index} ran on`),
    deviceChip(model.devices.get(step.device)),
    within.length > 0 && ["with", within.map((device) => deviceChip(model.devices.get(device)))],
    h("span", `in ${time(step.wall_us)}`),
    basis(step.simulated),
    ahead,
  ];
}

function basis(isSimulated) {
  return [source("measured"), isSimulated && source("simulated")];
}

function saveButton(plan, outputs, file) {
  if (!outputs) return h("span.hint", "Too large to save from here: use hetplan run --outputs.");
  const inputs = file ? file.name.replace(/\.npz$/i, "") : "random";
  const save = () => download(`${plan.model.name}-${inputs}-outputs.npz`, outputs.type, outputs);
  return [h("span.hint", bytes(outputs.size)), button("Save as .npz", save, { class: "small" })];
}

function expectedInputs({ plan, top }) {
  const state = new Set(plan.state?.map((each) => each.input));
  const wanted = Object.entries(plan.model.shapes).filter(([input]) => !state.has(input));
  const line = ([input, dims]) =>
    h(
      "p.beside",
      name(input),
      h("code", `${top.graph.tensors.get(input)?.dtype ?? ""} ${shape(dims)}`),
    );
  return (
    wanted.length > 0 &&
    h(
      "div.caption.expected",
      h("p", "Random integers are only 0 or 1. An .npz holds an array under each input’s name:"),
      firstFew(wanted, 4, (some) => some.map(line)),
    )
  );
}

function stateRemark({ state, generation }) {
  if (!state) return null;
  const carrier = generation ? "hetplan generate" : "a session";
  return (
    `No state is carried between runs here; ${carrier} does that. ` +
    "Random inputs include the state, and state that an .npz leaves out starts as zeros, or empty."
  );
}

function fallbackInWords(model, report, { scope, device, step, within, cause }) {
  const which = `Step ${step}${within ? ` inside ${within}` : ""}`;
  if (scope === "model") return `${which} failed, so the host ran the whole model: ${cause}`;
  if (!model.devices.get(device).isHost)
    return `${which} fell back from ${device} to the host: ${cause}`;
  const isNested = !within && (report.plan_at_shapes ?? model.plan).steps[step].bodies;
  return `${which} was redone${isNested ? " on the host alone, without its nested plans" : ""}: ${cause}`;
}
