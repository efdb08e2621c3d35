// The file that a stock runtime loads, or why this plan has none.

import { h } from "./dom.js";
import { time } from "./format.js";
import { sentence } from "./parts.js";

/** For the name of a file: `model-system`, in letters that every file system and shell takes. */
export function fileStem({ model, system }) {
  const stem = `${model.name.replace(/\.(onnx|tflite|json)$/, "").slice(0, 60)}-${system.name}`;
  return (
    stem
      .replace(/[^\w.-]+/g, "_")
      .replace(/^[_.-]+/, "")
      .slice(0, 100) || "model"
  );
}

/** `getter` fetches the file. A report has none, and gives the command. */
export function deployment(model, getter) {
  const { plan, deploy } = model;
  const system = deploy.isBuiltIn ? "" : " --system FILE";
  const command = (flags) =>
    h("code.command", `hetplan export MODEL --plan plan.json${system} ${flags}`);
  if (deploy.obstacle)
    return h(
      "div.deploy",
      h("h2", "Deploy"),
      h("p", h("b", "This plan has no file for a stock runtime")),
      h("p.soft", sentence(deploy.obstacle.replace(/^the/, "The"))),
      deploy.obstacle.includes("a bundle") && [
        h("p.soft", "For a bundle, save plan.json and run:"),
        command("-o bundle"),
      ],
    );
  const isOnChip = [...model.devices.values()].some((each) => each.simulated && each.operations);
  return h(
    "div.deploy",
    h("h2", "Deploy"),
    getter ?? [
      h("p", "Save plan.json, and run:"),
      command(`--deploy ${fileStem(plan)}${deploy.suffix}`),
    ],
    h("p", `It is for ${deploy.loader}.`),
    deploy.overlap &&
      h("p.aside", `${deploy.overlap}. It takes an estimated ${time(plan.estimate.latency_us)}.`),
    isOnChip && h("p.hint", "No file from hetplan has yet run on a board: test it on yours."),
  );
}
