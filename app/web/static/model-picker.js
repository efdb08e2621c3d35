// Choosing a model, and filling in its dynamic dimensions.

import { Activity } from "./activity.js";
import { call } from "./api.js";
import { button, fill, h } from "./dom.js";
import { bytes, counted } from "./format.js";

const SIZE = "[0-9]{1,15}";

/** `onChange` is called whenever `picker.model` changes. */
export function modelPicker(examples, stored, leaving, onChange) {
  const activity = new Activity(leaving);
  const chosen = h("div.chosen");
  const picker = { model: null, shapes: () => ({}) };

  const show = (model, suggested = {}) => {
    const rows = (model?.inputs ?? [])
      .filter(isDynamic)
      .map((input) => dimensions(input, suggested, chosen));
    picker.model = model;
    picker.shapes = () =>
      Object.fromEntries(rows.map((row) => row.read()).filter(([, dims]) => dims));
    fill(
      chosen,
      model &&
        h(
          "p.summary",
          h("b", h("bdi", model.name)),
          h("span.soft", `${counted(model.operations, "operation")} · ${bytes(model.size_bytes)}`),
        ),
      rows.length > 0 && [
        h(
          "p.hint",
          "Fill in the dynamic dimensions. Left blank, they may keep work off the accelerators.",
        ),
        rows.map((row) => row.element),
      ],
    );
    onChange();
  };
  const load = (label, fetch, suggested) => {
    show(null);
    activity.run(label, async (progress) => show(await fetch(progress), suggested));
  };
  const upload = (files) => {
    if (!files.length) return;
    const model = files.find((file) => /\.(onnx|tflite|json)$/i.test(file.name)) ?? files[0];
    const body = new FormData();
    for (const file of files) body.append(file === model ? "model" : "weights", file);
    load(`Uploading ${model.name}`, ({ signal, onProgress }) => {
      const onUpload = (share) =>
        share < 1 ? onProgress(share) : onProgress(null, "Reading the model");
      return call("POST", "models", { body, signal, onUpload });
    });
  };
  const example = ({ name, description, shapes }) => {
    const fetch = ({ signal }) => call("POST", `examples/${encodeURIComponent(name)}`, { signal });
    return button(name, () => load("Loading the example", fetch, shapes), { title: description });
  };
  const earlier = h(
    "select",
    { "aria-label": "Earlier models" },
    h("option", { value: "", hidden: true }, "Earlier models"),
    stored.map((model, i) => h("option", { value: i }, model.name.slice(0, 80))),
  );
  earlier.addEventListener("change", () => {
    activity.cancel();
    show(stored[earlier.value]);
  });
  const choices = h(
    "div.choices",
    h("span.soft", "Examples"),
    examples.map(example),
    stored.length > 0 && earlier,
  );
  picker.element = h("div.stack", dropZone(upload, leaving), choices, activity.element, chosen);
  return picker;
}

/** A file may be dropped anywhere on the page. */
function dropZone(upload, signal) {
  const input = h("input.unseen", { type: "file", multiple: true, "aria-label": "Model file" });
  const zone = h(
    "label.drop",
    input,
    h("b", "Drop in a model, or choose a file"),
    h("span.hint", "ONNX, with any weight files; TFLite; or a JSON description"),
  );
  input.addEventListener("change", () => {
    upload([...input.files]);
    input.value = "";
  });
  const onDrag = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") upload([...event.dataTransfer.files]);
  };
  for (const type of ["dragover", "dragleave", "drop"])
    document.addEventListener(type, onDrag, { signal });
  return zone;
}

function isDynamic({ kind, shape }) {
  return kind === "tensor" && (!shape || shape.some((dim) => typeof dim !== "number"));
}

function dimensions({ name, dtype, shape }, suggested, form) {
  const row = (fields, read) => ({
    element: h(
      "div.dimensions",
      h("code", { title: `${name}: ${dtype}` }, h("bdi", name)),
      h("div", fields),
    ),
    read: () => [name, read()],
  });
  if (!shape) {
    const field = h("input.whole", {
      pattern: ` *${SIZE}( *, *${SIZE})* *`,
      placeholder: "1,3,224,224",
      title: "Sizes, with commas between",
      "aria-label": `${name}: shape`,
    });
    return row(field, () => field.value && field.value.split(",").map(Number));
  }
  const cells = shape.map((dim, axis) => {
    if (typeof dim === "number") return h("span.number", dim);
    const value = Object.hasOwn(suggested, name) ? suggested[name][axis] : null;
    const field = h("input", {
      inputmode: "numeric",
      pattern: SIZE,
      value,
      placeholder: dim ?? "?",
      title: `${dim ?? "A size"}: a whole number`,
      "aria-label": `${name}: ${dim ?? `dimension ${axis}`}`,
      "data-name": dim,
    });
    // Dimensions of one name have one size.
    field.addEventListener("input", () => {
      for (const other of form.querySelectorAll("[data-name]"))
        if (other.dataset.name === dim) other.value = field.value;
    });
    return field;
  });
  const read = () =>
    cells.some((cell) => cell.value) &&
    shape.map((dim, axis) => (cells[axis].value ? Number(cells[axis].value) : dim));
  return row(
    cells.map((cell, axis) => [axis > 0 && h("span.soft", "×"), cell]),
    read,
  );
}
