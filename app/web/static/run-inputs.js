// The inputs of the next run: random ones, or an .npz.

import { checkUnchanged } from "./api.js";
import { fill, h } from "./dom.js";
import { link, name } from "./parts.js";

// By the model's hash, so that a new plan of it runs on the same file.
const chosen = new Map();

export class RunInputs {
  // Null for random inputs.
  file = null;
  #picker = h("input", { type: "file", accept: ".npz", hidden: true, "aria-label": "Inputs file" });
  #label = h("span.beside");
  #choose = link("", () => this.choose());
  #forget = link("use random inputs", () => {
    this.#take(null);
    this.#choose.focus();
  });
  #onChange = () => {};
  #modelId;

  constructor(modelId, onChange) {
    this.#modelId = modelId;
    this.element = h("span.hint.run-inputs", this.#label, this.#choose, this.#forget, this.#picker);
    this.#picker.addEventListener("change", () => {
      if (this.#picker.files.length) this.#take(this.#picker.files[0]);
      // Or choosing the same file, saved anew, would be no change.
      this.#picker.value = "";
    });
    this.#take(chosen.get(modelId) ?? null);
    this.#onChange = onChange;
  }

  choose() {
    this.#picker.click();
  }

  #take(file) {
    chosen.set(this.#modelId, (this.file = file));
    fill(this.#label, "on ", inputsName(file));
    fill(this.#choose, file ? "choose another" : "choose an .npz");
    this.#forget.hidden = !file;
    this.#onChange();
  }
}

export function inputsName(file) {
  return file ? name(file.name) : "random inputs";
}

export function areSameInputs(one, other) {
  return ["name", "size", "lastModified"].every((key) => one?.[key] === other?.[key]);
}

/** Gives what `send(body)` does. An error that is the file's fault names the file. */
export async function withInputs(file, send) {
  if (!file) return send({ seed: 0 });
  await checkUnchanged(file);
  if ((await file.slice(0, 2).text()) !== "PK")
    throw new Error(
      `${file.name} is not an .npz archive. Save one with numpy.savez, each array under its input’s name.`,
    );
  try {
    return await send(file);
  } catch (error) {
    if (["invalid_input", "too_large"].includes(error.code)) {
      const cause = error.message.replace(/\bthe body\b/i, "the file");
      error.message = `${file.name}: ${cause[0].toLowerCase()}${cause.slice(1)}`;
    }
    throw error;
  }
}
