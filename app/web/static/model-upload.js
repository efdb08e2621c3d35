// Uploads a model with just the weight files that it names, which may come before it or after.

import { call } from "./api.js";
import { counted, listed } from "./format.js";
import { findWeights, stem } from "./given-files.js";

const MOST_NAMED = 3;

export class ModelUpload {
  // A model that waits for weights, and the files that came with it or since.
  #waiting = null;
  #files = [];

  reset() {
    [this.#waiting, this.#files] = [null, []];
  }

  /** `model` is null if none of the files is known to be one. Gives the stored model and its file. */
  async send(model, others, progress) {
    // Another model's weights may well have the same name.
    if (model && this.#waiting) this.reset();
    const files = (this.#files = [...this.#files, ...others]);
    const chosen = model ?? this.#waiting ?? (await likeliest(others));
    try {
      const stored = await this.#withWeights(chosen, files, progress);
      this.reset();
      return [stored, chosen.file];
    } catch (error) {
      if (error.missing_files) this.#waiting = chosen;
      // Files that came without a model may be the weights of the next. Wrong ones can be replaced.
      else if (model || !this.#waiting) [this.#waiting, this.#files] = [null, model ? [] : others];
      throw error;
    }
  }

  async #withWeights(model, files, progress) {
    try {
      return await post(model, [], progress);
    } catch (error) {
      if (!error.missing_files) throw error;
      const weights = findWeights(error.missing_files, model, files);
      const lacking = error.missing_files.filter((location) => !weights.has(location));
      if (!lacking.length) return post(model, weights, progress);
      throw Object.assign(error, { message: askFor(model, lacking) });
    }
  }
}

/** An ONNX file under another suffix starts with its IR version's tag. Else the service says what it is. */
async function likeliest(others) {
  for (const each of others.slice(0, 50))
    if ((await each.file.slice(0, 1).text().catch(String)) === "\x08") return each;
  const [folder, ...rest] = others[0].path.split("/");
  if (rest.length) throw new Error(`${folder} has no .onnx or .tflite file, and no description.`);
  return others[0];
}

function askFor(model, lacking) {
  const more = lacking.length - MOST_NAMED;
  const names = [...lacking.slice(0, MOST_NAMED), ...(more > 0 ? [counted(more, "other")] : [])];
  const them = lacking.length > 1 ? "those files" : "that file";
  return `${model.file.name} keeps its weights in ${listed(names)}. Drop in or choose ${them}, or the model’s folder.`;
}

function post({ path, file }, weights, { signal, onProgress }) {
  const body = new FormData();
  body.append("model", file, file.name);
  for (const [location, each] of weights) body.append("weights", each, location);
  const doing = `Uploading ${file.name}${weights.size ? " with its weights" : ""}`;
  const onUpload = (share) =>
    share < 1 ? onProgress(share, doing) : onProgress(null, "Reading the model");
  // Exporters call every model that, so it goes by its folder, as it does for the command.
  const folder =
    stem(file.name) === "model" &&
    path
      .replace(/\/onnx\//, "/")
      .split("/")
      .at(-2);
  const query = folder ? `?name=${encodeURIComponent(folder.slice(0, 200))}` : "";
  return call("POST", `models${query}`, { body, signal, onUpload });
}
