// Runs the plan, whole or a step at a time, and shows the temporaries that are live.

import { Activity } from "./activity.js";
import { call, discard } from "./api.js";
import { button, fill, h } from "./dom.js";
import { count, counted, shape, time } from "./format.js";
import { deviceChip, empty, firstFew, link, name, panel, source, table } from "./parts.js";

export class Stepper {
  #model;
  #planId;
  #activity;
  #execution = null;
  #file = h("input", { type: "file", accept: ".npz", hidden: true, "aria-label": "Inputs file" });
  #inputs = h("span.hint.beside");
  #result = h("div.run-result");
  #buttons = {
    start: button("Start an execution", () => this.#start()),
    next: button("Next", () => this.#act("next"), { class: "primary" }),
    fallback: button("Fall back", () => this.#act("fallback"), {
      title: "Redo the last step on the host",
    }),
    run: button("Run whole", () => this.#run()),
  };

  constructor(model, planId, leaving) {
    [this.#model, this.#planId, this.#activity] = [model, planId, new Activity(leaving)];
    if (!model.plan.runnable) {
      this.element = panel(
        "Run",
        {},
        empty(`This plan cannot be run: ${model.plan.not_runnable_reason}.`),
      );
      return;
    }
    leaving.addEventListener("abort", () => this.#close());
    this.#file.addEventListener("change", () => this.#showInputs());
    this.element = panel(
      "Run",
      { tags: [this.#inputs, this.#file], tools: Object.values(this.#buttons) },
      this.#result,
      this.#activity.element,
    );
    this.#showInputs();
    this.#enable();
    fill(
      this.#result,
      h(
        "p.caption",
        "Run it whole for a measured timeline, or start an execution and watch each step’s temporaries.",
      ),
    );
  }

  #showInputs() {
    const [file] = this.#file.files;
    const forget = () => {
      this.#file.value = "";
      this.#showInputs();
    };
    fill(
      this.#inputs,
      file
        ? ["on ", name(file.name), link("use random inputs", forget)]
        : ["on random inputs", link("choose an .npz", () => this.#file.click())],
    );
  }

  // Not `disabled`, which would take the keyboard's focus away between two steps.
  #enable() {
    const state = this.#execution;
    this.#buttons.next.setAttribute("aria-disabled", !state || state.next_step === null);
    this.#buttons.fallback.setAttribute("aria-disabled", !state?.step && !state?.error);
    this.#buttons.next.hidden = this.#buttons.fallback.hidden = !state;
    fill(this.#buttons.start, state ? "Start again" : "Start an execution");
  }

  #close() {
    if (this.#execution) discard(`executions/${this.#execution.id}`);
    this.#execution = null;
  }

  async #perform(label, work) {
    if (this.#activity.isBusy) return;
    await this.#activity.run(label, work, { cancellable: false });
    this.#enable();
  }

  #begin(route, signal) {
    this.#close();
    fill(this.#result);
    return call("POST", `plans/${this.#planId}/${route}?values=false`, {
      body: this.#file.files[0] ?? { seed: 0 },
      signal,
    });
  }

  #run() {
    return this.#perform("Running", async ({ signal }) => {
      const run = await this.#begin("run", signal);
      this.#model.measure(run);
      const status = [
        h("b", `Ran ${counted(run.steps.length, "step")} in ${time(run.wall_us)}`),
        this.#basis(run.steps),
        h("span.soft", `estimated ${time(run.estimated_us)}`),
      ];
      const caution =
        "This is one run, and a first one is slow. hetplan bench gives figures to rely on.";
      this.#show(status, run, [], caution);
    });
  }

  async #start() {
    await this.#perform("Preparing", async ({ signal }) =>
      this.#adopt(await this.#begin("executions", signal)),
    );
    if (this.#execution) this.#buttons.next.focus({ preventScroll: true });
  }

  #act(action) {
    if (this.#buttons[action].getAttribute("aria-disabled") === "true") return;
    const path = `executions/${this.#execution.id}`;
    this.#perform("Running a step", async ({ signal }) => {
      try {
        this.#adopt(await call("POST", `${path}/${action}?values=false`, { signal }));
      } catch (error) {
        if (error.code === "not_found") this.#execution = null;
        // A step that fails changes the state too.
        else if (error.code) this.#adopt(await call("GET", `${path}?values=false`, { signal }));
        throw error;
      }
    });
  }

  #adopt(state) {
    const { step } = (this.#execution = state);
    const before = this.element.getBoundingClientRect().top;
    this.#model.measure({ ...state, stepped: true });
    if (step) this.#model.select({ step: this.#model.top.steps[step.index] });
    const ahead = state.done
      ? "Done."
      : state.error
        ? "The next step failed."
        : `Next is step ${state.next_step}.`;
    const status = step
      ? [
          h("b", `Step ${step.index} ran on`),
          deviceChip(this.#model.devices.get(step.device)),
          h("span", `in ${time(step.wall_us)}`),
          this.#basis([step]),
          h("span.soft", ahead),
        ]
      : [h("b", "Nothing has run yet."), h("span.soft", ahead)];
    this.#show(
      status,
      state,
      state.temporaries,
      step && !state.done && !state.temporaries.length && "No temporary is live.",
    );
    // The measured timeline grows above; the buttons should stay under the pointer.
    scrollBy(0, this.element.getBoundingClientRect().top - before);
  }

  #basis(steps) {
    return [source("measured"), steps.some((step) => step.simulated) && source("simulated")];
  }

  #show(status, { fallbacks, output_summaries: outputs }, temporaries, caption) {
    fill(
      this.#result,
      h("p.status", { role: "status" }, status),
      firstFew(fallbacks, 4, (some) => some.map((event) => h("p.note", fallbackInWords(event)))),
      this.#tensors("Live temporary", temporaries),
      this.#tensors("Output", outputs),
      h("p.caption", caption),
    );
  }

  #tensors(label, summaries) {
    const row = (summary) => {
      const tensor = this.#model.top.graph.tensors.get(summary.name);
      return [
        link(name(summary.name), () => this.#model.select({ tensor })),
        h("code", summary.dtype ? `${summary.dtype} ${shape(summary.shape)}` : "not a tensor"),
        value(summary.min),
        value(summary.max),
        summary.not_finite ? h("b.alarm", count(summary.not_finite)) : "0",
      ];
    };
    return (
      summaries.length > 0 &&
      firstFew(summaries, 12, (some) =>
        table([label, "Shape", ">Least", ">Greatest", ">NaN or ∞"], some.map(row)),
      )
    );
  }
}

function value(number) {
  if (number === null) return "–";
  const size = Math.abs(number);
  if (size >= 1e9 || (size && size < 1e-3)) return number.toExponential(2);
  return Number.isInteger(number) ? String(number) : number.toPrecision(4);
}

function fallbackInWords({ scope, device, step, within, cause }) {
  const which = `Step ${step}${within ? ` inside ${within}` : ""}`;
  return scope === "step"
    ? `${which} fell back from ${device} to the host: ${cause}`
    : `${which} failed, so the host ran the whole model: ${cause}`;
}
