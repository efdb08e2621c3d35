// What a time rests on: stated, fitted with its error, a vendor's compiler, or measured.

import { h } from "./dom.js";

// The best founded first.
const KINDS = ["measured", "imported", "compiler", "fitted", "stated", "generic"];

/** One tag for each kind. Its title has the sources, by device. */
export function basisTags(bases) {
  const ranked = [...bases].sort((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
  return [...Map.groupBy(ranked, label)].map(([text, alike]) => {
    const sources = new Set(alike.map((each) => `${each.device}: ${basisInWords(each)}`));
    if (alike[0].error !== undefined) sources.add("The error is the median on models left out.");
    return h("span.source", { class: alike[0].kind, title: [...sources].join("\n") }, text);
  });
}

function label({ kind, source, error }) {
  const name = kind === "compiler" ? `by ${source.split(" ")[0]}` : kind;
  if (error === undefined) return kind === "fitted" ? "fitted, error unknown" : name;
  return `${name}, ${Number((error * 100).toPrecision(2))}% error`;
}

export function basisInWords({ kind, source }) {
  return kind === "compiler" ? `cycles from ${source}, the vendor’s compiler` : source;
}

/** A step with nested plans costs what their steps do. */
export function innermost(steps) {
  return steps.flatMap((step) =>
    step.bodies.length ? innermost(step.bodies.flatMap((body) => body.steps)) : step,
  );
}

export function computeBases(steps) {
  return [...new Set(innermost(steps).flatMap((step) => step.operations.map((op) => op.basis)))];
}

/** Those of launches and transfers. */
export function hopBases(steps) {
  const all = innermost(steps).flatMap(({ device, estimate }) => [
    estimate.launch_us > 0 && device.launchBasis,
    estimate.transfer_us > 0 && device.transferBasis,
  ]);
  return [...new Set(all.filter(Boolean))];
}

export function basesOf(steps) {
  return [...computeBases(steps), ...hopBases(steps)];
}

/** For figures of other placements, which may use any device. */
export function allBases(model) {
  const devices = [...model.devices.values()];
  return [...basesOf(model.top.steps), ...devices.flatMap((device) => device.bases)];
}
