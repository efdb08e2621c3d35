// Choosing a model: a file, a folder, an example, or one that the service holds.

import { Activity } from "./activity.js";
import { call } from "./api.js";
import { Dimensions, freshDimensions } from "./dimensions.js";
import { button, fill, h } from "./dom.js";
import { draft, remember } from "./draft.js";
import { bytes, counted, shape } from "./format.js";
import { chosenFiles, droppedFiles, sortFiles, stem } from "./given-files.js";
import { moment, twinMarks } from "./likeness.js";
import { ModelUpload } from "./model-upload.js";
import { firstFew, link } from "./parts.js";
import { FORMATS } from "./suitability.js";

export class ModelPicker {
  model = null;
  dimensions = null;
  #stored;
  #listeners;
  #activity;
  #upload = new ModelUpload();
  #examples;
  #earlier = h("select", { "aria-label": "Earlier models" });
  #earlierLabel = h("span.soft", "Earlier");
  #question = h("div.question");
  #chosen = h("div.chosen");

  /** `onChange` follows `model` and `isBusy`. `onSystems` takes the system files that are dropped. */
  constructor(examples, stored, leaving, listeners) {
    [this.#stored, this.#listeners, this.#activity] = [
      stored,
      listeners,
      new Activity(leaving, listeners.onChange),
    ];
    this.#examples = examples.map((example) =>
      button(example.name, () => this.#loadExample(example), { title: example.description }),
    );
    this.#earlier.addEventListener("change", () => {
      this.#startOver();
      this.#choose(this.#stored.find(({ id }) => id === this.#earlier.value));
    });
    this.element = h(
      "div.stack",
      dropZone((gather) => this.#receive(gather), leaving),
      h(
        "div.sources",
        h("span.soft", "Examples"),
        h("div.examples", this.#examples),
        this.#earlierLabel,
        this.#earlier,
      ),
      this.#activity.element,
      this.#question,
      this.#chosen,
    );
    this.#show(stored.find(({ id }) => id === draft.model) ?? null);
  }

  get isBusy() {
    return this.#activity.isBusy;
  }

  #startOver() {
    this.#activity.cancel();
    this.#upload.reset();
    fill(this.#question);
  }

  #loadExample(example) {
    this.#upload.reset();
    fill(this.#question);
    this.#activity.run(`Loading ${example.name}`, async ({ signal }) => {
      const model = await call("POST", `examples/${encodeURIComponent(example.name)}`, { signal });
      this.#choose(model, { example });
    });
  }

  #receive(gather) {
    const work = async (progress) => {
      const given = await gather();
      if (!given.length) throw new Error("That folder has no files.");
      const { models, systems, others } = await sortFiles(given);
      progress.signal.throwIfAborted();
      if (systems.length) this.#listeners.onSystems(systems.map(({ file }) => file));
      if (models.length > 1) return this.#askWhich(models, others);
      if (models.length || !systems.length) await this.#send(models[0] ?? null, others, progress);
    };
    fill(this.#question);
    this.#activity.run("Reading the files", work, { key: gather });
  }

  async #send(model, others, progress) {
    const [stored, file] = await this.#upload.send(model, others, progress);
    this.#choose(stored, { file });
  }

  #askWhich(models, others) {
    const pick = (model) => {
      fill(this.#question);
      this.element.querySelector("input").focus();
      this.#activity.run(`Uploading ${model.path}`, (progress) =>
        this.#send(model, others, progress),
      );
    };
    const list = (some) =>
      h(
        "ul",
        some.map((model) =>
          h(
            "li",
            link(model.path, () => pick(model)),
          ),
        ),
      );
    fill(
      this.#question,
      h("p", { role: "alert" }, `These are ${models.length} models, and a plan is for one. Which?`),
      firstFew(
        models.toSorted((a, b) => a.path.localeCompare(b.path)),
        8,
        list,
      ),
    );
  }

  /** The model that was there, and all that was entered for it, goes only now. */
  #choose(model, { example, file } = {}) {
    if (model.id !== draft.model) remember(freshDimensions(model, example?.shapes));
    remember({ model: model.id, example: example?.name ?? null });
    if (!this.#stored.some(({ id }) => id === model.id)) this.#stored.unshift(model);
    this.#show(model, file);
    this.#listeners.onModel();
  }

  #show(model, file) {
    this.model = model;
    this.dimensions = model && new Dimensions(model);
    for (const each of this.#examples)
      each.setAttribute("aria-pressed", Boolean(model) && each.textContent === draft.example);
    const markOf = twinMarks(
      this.#stored,
      ({ name }) => name,
      ({ id }) => id,
    );
    const option = (each) =>
      h(
        "option",
        { value: each.id, selected: each.id === model?.id },
        describe(each, markOf(each)),
      );
    fill(
      this.#earlier,
      h("option", { value: "", hidden: true }, "Earlier models"),
      this.#stored.map(option),
    ).hidden = this.#earlierLabel.hidden = !this.#stored.length;
    if (!model) return;
    const facts = [
      markOf(model),
      // The same content is stored once, under its first name.
      file && stem(file.name) !== model.name && `from ${file.name}`,
      FORMATS[model.format],
      counted(model.operations, "operation"),
      bytes(model.size_bytes),
    ];
    fill(
      this.#chosen,
      h(
        "p.summary",
        h("b", h("bdi", model.name)),
        h("span.soft", facts.filter(Boolean).join(" · ")),
      ),
      this.dimensions.element,
    );
  }
}

function describe({ name, created, inputs, size_bytes }, mark) {
  const shapes = inputs
    .slice(0, 2)
    .map((input) => shape(input.shape?.map((dim) => (typeof dim === "number" ? dim : null))));
  const facts = [mark, moment(created), shapes.join(" "), bytes(size_bytes)];
  return [name.slice(0, 200), ...facts].filter(Boolean).join(" · ");
}

/** Files may be dropped anywhere on the page. `receive` takes a function that gives them. */
function dropZone(receive, signal) {
  const chooser = (attributes) => {
    const input = h("input", { type: "file", ...attributes });
    input.addEventListener("change", () => {
      const files = chosenFiles(input);
      input.value = "";
      receive(() => files);
    });
    return input;
  };
  const folder = chooser({ webkitdirectory: true, hidden: true, "aria-label": "Model folder" });
  const zone = h(
    "div.drop",
    h(
      "label",
      chooser({ multiple: true, class: "unseen", "aria-label": "Model file" }),
      h("b", "Drop in a model, or choose a file"),
    ),
    h(
      "span.hint",
      "ONNX, TFLite or a JSON description. For weights apart, ",
      link("choose a folder", () => folder.click()),
    ),
    folder,
  );
  const onDrag = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type !== "drop") return;
    const files = droppedFiles(event.dataTransfer);
    receive(() => files);
  };
  for (const type of ["dragover", "dragleave", "drop"])
    document.addEventListener(type, onDrag, { signal });
  return zone;
}
