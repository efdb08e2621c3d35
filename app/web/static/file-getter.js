// Has the service compile the file to deploy, and saves it.

import { Activity } from "./activity.js";
import { call } from "./api.js";
import { fileStem } from "./deploy.js";
import { button, download, fill, h } from "./dom.js";
import { bytes } from "./format.js";

export function fileGetter(model, planId, leaving) {
  const [activity, outcome] = [new Activity(leaving), h("p.hint", { role: "status" })];
  const { suffix } = model.deploy;
  // An ONNX model is no use without its session settings.
  const isZip = suffix === ".onnx";
  const stem = fileStem(model.plan);
  const work = async ({ signal }) => {
    fill(outcome);
    const path = `plans/${planId}/deploy?name=${stem}&part=${isZip ? "zip" : "model"}`;
    const { content, header } = await call("GET", path, { signal, asFile: true });
    const name = stem + (isZip ? ".zip" : suffix);
    download(name, content.type, content);
    fill(
      outcome,
      `Saved ${name}, ${bytes(content.size)}. `,
      header("Hetplan-Placement-Checked") === "true"
        ? "It was read back, and follows the plan."
        : "Its placement could not be checked here: NOTES.txt in it says why.",
    );
  };
  const label = isZip ? "Download the .onnx and its settings" : `Download the ${suffix}`;
  const get = () => activity.run("Compiling the file", work);
  return [button(label, get, { class: "primary" }), activity.element, outcome];
}
