// Runs the plan, whole or a step at a time.

import { Activity } from "./activity.js";
import { call, discard } from "./api.js";
import { button, fill } from "./dom.js";
import { empty, panel } from "./parts.js";
import { RunInputs, withInputs } from "./run-inputs.js";
import { RunResult } from "./run-result.js";
import { stepThatRan } from "./timeline.js";

// Longer than a double click, whose second half would otherwise land on something else.
const SHOW_PROGRESS_AFTER_MS = 500;
// Where the details of a selected step would rise over this panel.
const NARROW = "(max-width: 900px)";

export class Stepper {
  #model;
  #planId;
  #activity;
  #result;
  // The open execution: its latest state, and the file that it started on.
  #execution = null;
  #inputs;
  #buttons = {
    next: button("Next", () => this.#act("next"), { class: "primary" }),
    fallback: button("Fall back", () => this.#act("fallback")),
    start: button("", () => this.#start()),
    run: button("Run whole", () => this.#begin("run", "Running")),
  };

  constructor(model, planId, leaving) {
    [this.#model, this.#planId, this.#activity] = [model, planId, new Activity(leaving)];
    if (!model.plan.runnable) {
      const reason = model.plan.not_runnable_reason.replace(/\.$/, "");
      this.element = panel("Run", {}, empty(`This plan cannot be run here: ${reason}.`));
      return;
    }
    leaving.addEventListener("abort", () => this.#close());
    this.#result = new RunResult(model);
    this.#inputs = new RunInputs(model.plan.model.sha256, () => {
      if (!this.#activity.isBusy) this.#activity.cancel();
      this.#result.nameInputs(this.#inputs.file);
    });
    this.element = panel(
      "Run",
      { tags: this.#inputs.element, tools: Object.values(this.#buttons) },
      this.#activity.element,
      this.#result.element,
    );
    this.element.classList.add("run");
    this.#enable();
  }

  // Not `disabled`, which would take the keyboard's focus away between two steps.
  #enable() {
    const state = this.#execution?.state;
    const { next, fallback, start, run } = this.#buttons;
    const hadFocus = [next, fallback].includes(document.activeElement);
    next.setAttribute("aria-disabled", !state || state.next_step === null);
    fallback.setAttribute("aria-disabled", !state?.can_fall_back);
    fallback.title = state?.can_fall_back
      ? "Redo the last step on the host"
      : `Not now: ${state?.step || state?.error ? state.why_no_fallback : "no step has run"}`;
    next.hidden = fallback.hidden = !state;
    run.classList.toggle("primary", !state);
    fill(start, state ? "Start again" : "Start an execution");
    if (hadFocus && !state) start.focus({ preventScroll: true });
  }

  #close() {
    if (this.#execution) discard(`executions/${this.#execution.state.id}`);
    this.#execution = null;
  }

  async #perform(label, work, cancellable) {
    if (this.#activity.isBusy) return false;
    const timer = setTimeout(() => this.#reveal(this.#result.status), SHOW_PROGRESS_AFTER_MS);
    const before = this.#execution;
    let code = null;
    const noted = (progress) =>
      work(progress).catch((error) => {
        ({ code } = error);
        throw error;
      });
    const isDone = await this.#activity.run(label, noted, { cancellable });
    clearTimeout(timer);
    if (code === "file_changed") {
      const again = button("Choose it again", () => this.#inputs.choose());
      this.#activity.element.querySelector(".problem")?.append(again);
    }
    this.#enable();
    // Between steps, Next should stay under the pointer. The start left room for their results.
    const isMidway = isDone && before && before === this.#execution && !before.state.done;
    this.#reveal(isMidway || !isDone ? this.#result.status : this.element);
    return isDone;
  }

  /** What is shown stays until something takes its place, so that a bad file costs nothing. */
  #begin(route, label) {
    const { file } = this.#inputs;
    const work = async ({ signal }) => {
      const path = `plans/${this.#planId}/${route}`;
      const answer = await withInputs(file, (body) => ask("POST", path, { body, signal }));
      this.#close();
      if (route === "executions") this.#execution = { file };
      this.#adopt(answer, file);
    };
    return this.#perform(label, work, true);
  }

  async #start() {
    if (await this.#begin("executions", "Preparing"))
      this.#buttons.next.focus({ preventScroll: true });
  }

  #act(action) {
    if (this.#buttons[action].getAttribute("aria-disabled") === "true") return;
    const { state, file } = this.#execution;
    const path = `executions/${state.id}`;
    const work = async ({ signal }) => {
      try {
        this.#adopt(await ask("POST", `${path}/${action}`, { signal }), file);
      } catch (error) {
        if (error.code === "not_found") this.#execution = null;
        else {
          // A step that fails changes the state too, and so may one whose answer was lost.
          const answer = await ask("GET", path, { signal }).catch(() => null);
          if (answer) this.#adopt(answer, file);
        }
        throw error;
      }
    };
    this.#perform("Running a step", work, false);
  }

  #adopt({ report, outputs }, file) {
    const { top } = this.element.getBoundingClientRect();
    const wasInView = this.#isInView();
    if (this.#execution) this.#execution.state = report;
    this.#model.measure({ ...report, stepped: Boolean(this.#execution) });
    const step = report.step && stepThatRan(this.#model, report.step.index);
    if (matchMedia(NARROW).matches) this.#model.select({ scope: this.#model.top });
    else if (step) this.#model.select({ step });
    this.#result.show({ report, outputs, file });
    this.#result.nameInputs(this.#inputs.file);
    // The measured timeline grows above.
    if (wasInView) scrollBy(0, this.element.getBoundingClientRect().top - top);
  }

  #isInView() {
    const { top, bottom } = this.element.getBoundingClientRect();
    return top < innerHeight && bottom > 0;
  }

  /** Unless the reader has scrolled away meanwhile. */
  #reveal(part) {
    if (!this.#isInView()) return;
    part.scrollIntoView({ block: "nearest" });
    if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }
}

/** The outputs come with the report, so that what is saved is what is shown. */
async function ask(method, path, options) {
  const asked = { ...options, asFile: true, accept: "multipart/form-data" };
  const { content, header } = await call(method, `${path}?values=false&detail=true`, asked);
  const headers = { "Content-Type": header("Content-Type") };
  const parts = await new Response(content, { headers }).formData();
  return { report: JSON.parse(parts.get("report")), outputs: parts.get("outputs") };
}
