// Whatever would stop a plan, or leave it all on the CPU without a word, said before planning.

import { h } from "./dom.js";
import { listed } from "./format.js";
import { link } from "./parts.js";

export const FORMATS = { onnx: "ONNX", tflite: "TFLite" };

/** A chip takes one format. A model from an earlier release does not say which it has. */
export function takes({ format }, model) {
  return !format || !model?.format || format === model.format;
}

/** `chips` are those that take the model, and `choose` takes the name of one. */
export function notices({ system, model, relaxed, sizes }, chips, choose) {
  const chip = chips.find(({ install }) => !install) ?? chips[0];
  if (!takes(system, model))
    return h(
      "p.notice",
      `The NPU of ${system.name} takes only ${FORMATS[system.format]}, so all of this model would stay on the CPU. `,
      chip && link(`Use ${chip.name}`, () => choose(chip.name)),
    );
  const halves = listed(system.needs_relaxed);
  return [
    halves &&
      (relaxed
        ? h("p.hint", `${halves} has no float32, so it takes float operations only with this.`)
        : h("p.notice", `${halves} has no float32, so it now takes only quantised operations.`)),
    system.install &&
      installing("p.notice", `${system.name} needs its vendor’s compiler.`, system.install),
    system.format === "onnx" &&
      sizes === "open" &&
      h(
        "p.notice",
        "This NPU is compiled for fixed sizes, so a blank or a range leaves the work on the CPU. Give each dimension a size.",
      ),
    system.format &&
      sizes === "listed" &&
      h(
        "p.notice",
        "A list can be planned and run, but a file to deploy holds one size. For that, plan each size by itself.",
      ),
    system.format === "tflite" &&
      model?.quantised === false &&
      h(
        "p.notice",
        "This NPU computes only in integers, so all of a float model stays on the CPU. Quantise it to int8 first.",
      ),
    model &&
      system.kind === "illustrative" &&
      chip?.install &&
      installing(
        "p.hint",
        `The real chips for ${FORMATS[chip.format]} models need their vendor’s compiler.`,
        chip.install,
      ),
  ].filter(Boolean);
}

export function installing(selector, need, command) {
  const how = "Run this in the service’s Python environment, then reload:";
  return h(selector, `${need} ${how}`, h("code.command", command));
}
