// A model's dynamic dimensions, and the state that it carries from one run to the next.

import { fill, h } from "./dom.js";
import { draft, kept, remember } from "./draft.js";
import { count, counted } from "./format.js";

const SIZE = /^\d{1,15}$/;
const VARYING = /^\d{1,15}(\.\.\d{1,15}|(\/\d{1,15})+)$/;
// More inputs of one named shape than this, as in a decoder's cache, share a row.
const MOST_ALIKE = 4;
const FIRST_CONTEXT = "512";

/** The draft's part for another model. `shapes` are values to start from. */
export function freshDimensions(model, shapes = {}) {
  const entered = model.inputs.flatMap(({ name }) =>
    Object.hasOwn(shapes, name) ? shapes[name].map((size, axis) => [keyOf(name, axis), size]) : [],
  );
  // Without a context, the shape of a decoder's cache would be guessed.
  const isDecoder =
    Object.keys(model.cache).length > 0 && model.inputs.some(({ name }) => name === "input_ids");
  const context = isDecoder ? FIRST_CONTEXT : "";
  return { dimensions: Object.fromEntries(entered), state: "", context, signature: "" };
}

export class Dimensions {
  #model;
  #rows;
  #signature;
  #fault = h("p.hint.alarm", { role: "alert", hidden: true });
  #state = kept(
    "state",
    h("textarea", { rows: 2, placeholder: "past=present", spellcheck: "false" }),
  );
  #context = kept("context", h("input", { type: "number", min: 1, placeholder: "none" }));

  constructor(model) {
    this.#model = model;
    this.#rows = rowsOf(model.inputs).map((inputs) => this.#row(inputs));
    const cached = Object.keys(model.cache).length;
    const emptied = model.inputs.find(({ shape }) => shape?.includes(0));
    const sizes = h(
      "div.stack",
      // Only marked: words that appeared as the focus left would move the button being pressed.
      { onchange: () => this.#check(!this.#fault.hidden) },
      cached > 0 && h("label.field", "Plan for generating up to this many tokens", this.#context),
      this.#rows.length > 0 && [
        h(
          "div.dimensions",
          this.#rows.map((row) => row.element),
        ),
        this.#fault,
        h(
          "p.hint",
          "Enter a size, a range such as 160..640, or the only sizes, as in 160/320/640. ",
          cached
            ? "With a number of tokens, all may stay blank."
            : "A blank may keep work off the accelerators.",
        ),
      ],
      emptied &&
        h("p.hint.alarm", `The file gives ${emptied.name} a dimension of 0, so it holds nothing.`),
      h(
        "details",
        { open: Boolean(draft.state) },
        h("summary", "State"),
        h(
          "label.field",
          "Inputs that the last run’s outputs feed, one input=output a line",
          this.#state,
        ),
        cached > 0 &&
          h("p.hint", `Left blank, its cache of ${counted(cached, "tensor")} is the state.`),
      ),
    );
    const entry = (value, label = value) => h("option", { value }, label);
    const choices = [entry("", "The first subgraph"), model.signatures.map((key) => entry(key))];
    this.#signature = kept("signature", h("select", choices));
    // The inputs that are listed are the first subgraph's. Another's have the file's own sizes.
    const follow = () => (sizes.hidden = Boolean(this.#signature.value));
    this.#signature.addEventListener("change", follow);
    follow();
    this.element = h(
      "div.stack",
      model.signatures.length > 1 && h("label.field", "Signature", this.#signature),
      sizes,
    );
  }

  /** "open" for a blank or a range, "listed" or "fixed". A decoder's are worked out for it. */
  get sizes() {
    const values = this.#fields().map(({ value }) => value.trim());
    if (this.#context.value || this.#signature.value) return "fixed";
    if (values.some((value) => !value || value.includes(".."))) return "open";
    return values.some((value) => value.includes("/")) ? "listed" : "fixed";
  }

  /** Its part of a request, or null with the focus on what is wrong. */
  read() {
    if (this.#signature.value) return { signature: this.#signature.value };
    const wrong = this.#check();
    wrong?.focus();
    if (wrong) return null;
    const shapes = this.#rows.flatMap(({ inputs, read }) =>
      read() ? inputs.map(({ name }) => [name, read()]) : [],
    );
    return {
      shapes: Object.fromEntries(shapes),
      state: this.#stateLines().length ? this.#stateLines() : undefined,
      context: Number(this.#context.value) || undefined,
    };
  }

  #stateLines() {
    return (this.#state.value.match(/\S.*/g) ?? []).map((line) =>
      line.trim().replace(/\s*=\s*/g, "="),
    );
  }

  #fields() {
    return this.#rows.flatMap((row) => row.fields);
  }

  #check(inWords = true) {
    const stated = this.#stateLines().map((line) => line.slice(0, line.lastIndexOf("=")));
    const state = new Set([...Object.keys(this.#model.cache), ...stated]);
    // State may well start empty, and with it whatever shares that dimension.
    const ofState = this.#rows.filter(({ inputs }) => inputs.some(({ name }) => state.has(name)));
    const mayBeEmpty = new Set(ofState.flatMap((row) => row.fields.map(linkOf)));
    const faults = this.#fields().flatMap((field) => {
      const fault = faultIn(field, mayBeEmpty.has(linkOf(field)));
      field.setAttribute("aria-invalid", Boolean(fault));
      return fault ? [[field, `${field.getAttribute("aria-label")} ${fault}`]] : [];
    });
    if (inWords) fill(this.#fault, faults[0]?.[1]).hidden = !faults.length;
    return faults[0]?.[0];
  }

  #row(inputs) {
    const [{ name, dtype, shape }] = inputs;
    const field = (axis, placeholder, label, link) => {
      const key = keyOf(name, axis);
      const attributes = { placeholder, title: label, "aria-label": `${name}: ${label}` };
      const input = h("input", { ...attributes, value: draft.dimensions?.[key], "data-key": key });
      if (link) input.dataset.name = link;
      input.addEventListener("input", () => this.#edited(input));
      return input;
    };
    const cells = shape?.map((dim, axis) =>
      typeof dim === "number"
        ? h("span.number", dim)
        : field(axis, dim ?? "?", dim ?? `dimension ${axis}`, dim),
    ) ?? [field("all", "1,3,224,224", "shape")];
    if (!shape) cells[0].classList.add("whole");
    const fields = cells.filter((cell) => cell.matches("input"));
    const read = () =>
      fields.some((each) => entries(each).length) &&
      (shape?.map((dim, axis) => entries(cells[axis])[0] ?? dim) ?? entries(cells[0]));
    const element = [
      h(
        "p",
        h("code", { title: dtype }, h("bdi", name)),
        inputs.length > 1 && h("span.hint", ` and ${count(inputs.length - 1)} alike`),
      ),
      h(
        "div",
        cells.map((cell, axis) => [axis > 0 && h("span.soft", "×"), cell]),
      ),
    ];
    return { inputs, fields, read, element };
  }

  #edited(field) {
    // Dimensions of one name have one size.
    for (const other of this.#fields())
      if (other !== field && linkOf(other) === linkOf(field)) other.value = field.value;
    const entered = this.#fields().map((each) => [each.dataset.key, each.value]);
    remember({ dimensions: Object.fromEntries(entered) });
    if (!this.#fault.hidden) this.#check();
  }
}

function keyOf(name, axis) {
  return `${axis}:${name}`;
}

function linkOf(field) {
  return field.dataset.name ?? field;
}

function rowsOf(inputs) {
  const dynamic = inputs.filter(
    ({ kind, shape }) =>
      kind === "tensor" && (!shape || shape.some((dim) => typeof dim !== "number")),
  );
  const alike = Map.groupBy(dynamic, (input) =>
    input.shape && !input.shape.includes(null) ? JSON.stringify(input.shape) : input,
  );
  return [...alike.values()].flatMap((group) =>
    group.length > MOST_ALIKE ? [group] : group.map((input) => [input]),
  );
}

/** Sizes are numbers. A range or a list stays text, as the service takes it. */
function entries(field) {
  const text = field.value?.trim().replace(/\s*(\.\.|[/,x×])\s*/g, "$1") ?? "";
  const parts = !text ? [] : field.matches(".whole") ? text.split(/[,x×]/) : [text];
  return parts.map((part) => (SIZE.test(part) ? Number(part) : part));
}

function faultIn(field, mayBeEmpty) {
  for (const entry of entries(field)) {
    if (String(entry).split(/\.\.|\//).some((size) => /^0+$/.test(size)) && !mayBeEmpty)
      return "cannot be 0, or the tensor would hold nothing. Enter the size that it will have.";
    if (typeof entry === "number") continue;
    if (!VARYING.test(entry))
      return `cannot be “${entry}”, which is no size, range or list of sizes.`;
    const [low, high] = entry.split("..").map(Number);
    if (low > high) return `must have its least size first, as in ${high}..${low}.`;
  }
  return null;
}
