// What the inspector says of a step, an operation, a tensor or an edge.

import { basesOf, basisTags } from "./basis.js";
import { button, h } from "./dom.js";
import { bytes, count, counted, energy, inPageTerms, percent, time } from "./format.js";
import { operationList } from "./operation-list.js";
import { deviceChip, facts, firstFew, link, name, source } from "./parts.js";

const VERDICTS = {
  refused: "refuses",
  over_limit: "over a limit",
  costlier: "costs more",
  equal: "costs the same",
  cheaper: "cheaper",
  not_timed: "not timed",
};

export function section(title, ...content) {
  return h("div.section", h("h4", title), content);
}

function title(kind, ...content) {
  return h("div.title", h("h3", kind), content);
}

function deviceTags(device) {
  return [deviceChip(device), device.simulated && source("simulated")];
}

function stepLink(model, step) {
  return link(`step ${step.index}`, () => model.select({ step }));
}

export function stepDetails(model, step) {
  const { estimate, scope } = step;
  const report =
    scope === model.top && model.measured?.steps.find((each) => each.index === step.index);
  const part = (key) =>
    h("i", { class: key, style: { flexGrow: estimate[`${key}_us`] / (estimate.time_us || 1) } });
  const parts = ["launch", "transfer", "compute"];
  const share = percent(estimate.time_us / (scope.plan.estimate.latency_us || 1));
  const open = (body) =>
    button(`${body.graph.attribute}: ${counted(body.steps.length, "step")}`, () =>
      model.select({ scope: body }),
    );
  return [
    title(`Step ${step.index}`, deviceTags(step.device)),
    h(
      "div.section",
      h(
        "p.lead",
        h("b", time(estimate.time_us)),
        source("estimated"),
        h("span.soft", `${share} of all steps`),
      ),
      h("div.split", { class: step.device.colour }, parts.map(part)),
      h(
        "p.legend",
        { class: step.device.colour },
        parts.map((key) =>
          h("span.key", h("i", { class: key }), `${key} ${time(estimate[`${key}_us`])}`),
        ),
      ),
      facts([
        ["Rests on", h("span.tags", basisTags(basesOf([step])))],
        report && [
          "Last run",
          time(report.wall_us),
          " ",
          source("measured"),
          " ",
          report.simulated && source("simulated"),
        ],
        report?.fell_back && ["Fell back", `to ${report.device}: ${report.cause}`],
        ["Estimated energy", energy(estimate.energy)],
        ["Peak activations", bytes(step.peakBytes)],
        step.sizes && ["Prepared", `for each of ${step.sizes} sizes`],
      ]),
    ),
    step.bodies.length > 0 && section("Nested plans", h("div.choices", step.bodies.map(open))),
    section(
      counted(step.operations.length, "operation"),
      operationList(model, step.operations, `Operations of step ${step.index}`),
    ),
    tensorSection(model, "Reads", step.inputs),
    tensorSection(model, "Writes", step.outputs),
  ];
}

/** `pinButton(operation, device)` is given only where the plan can be changed. */
export function operationDetails(model, op, pinButton) {
  const canPin = pinButton && op.device;
  const alternative = ({ device, verdict, reasons }) =>
    h(
      "li",
      h(
        "div",
        deviceChip(model.devices.get(device)),
        h("span.verdict-word", { class: verdict }, VERDICTS[verdict]),
        canPin && verdict !== "refused" && pinButton(op, device),
      ),
      reasons.map((reason) => h("p", inPageTerms(reason))),
    );
  return [
    title(
      op.type || "Operation",
      op.device ? deviceTags(op.device) : h("span.soft", op.status),
      canPin && pinButton(op, op.device.name),
    ),
    h(
      "div.section",
      h("p.full-name", h("bdi", op.name)),
      h("p.reason", op.reason),
      facts([
        op.step && [
          "In",
          stepLink(model, op.step),
          op.outer && [
            ", inside ",
            link(name(op.outer.name), () => model.select({ operation: op.outer })),
          ],
        ],
        op.time_us !== undefined && [
          op.group ? "Its group’s compute" : "Compute",
          time(op.time_us),
          " ",
          basisTags(op.status === "split" ? basesOf([op.step]) : [op.basis]),
        ],
      ]),
    ),
    op.alternatives.length > 0 &&
      section(
        ["If it alone moved ", source("estimated")],
        h("ul.alternatives", op.alternatives.map(alternative)),
      ),
    op.inside.length > 0 &&
      section(
        `${counted(op.inside.length, "operation")} inside`,
        operationList(model, op.inside, "Operations inside"),
      ),
    tensorSection(model, "Reads", op.inputs),
    tensorSection(model, "Writes", op.outputs),
  ];
}

export function tensorDetails(model, tensor) {
  const { slot, writer, readers } = tensor;
  const steps = tensor.graph.scope?.steps ?? [];
  const isIt = ({ input, output }) => [input, output].includes(tensor.name);
  const state = tensor.graph.scope === model.top && model.plan.state?.find(isIt);
  const role = !writer ? "Input" : writer.step.results.includes(tensor) ? "Output" : "Temporary";
  const kind = tensor.constant ? "Constant" : state ? "State" : role;
  return [
    title(kind, h("span.soft", slot ? "in the pool" : "")),
    h(
      "div.section",
      h("p.full-name", h("bdi", tensor.name)),
      facts([
        ["Type", h("code", `${tensor.dtype} ${tensor.shape}`)],
        ["Size", `${count(tensor.bytes)} bytes${tensor.assumed ? ", assumed" : ""}`],
        state && ["Kept", `on ${state.device}: ${state.output} is the next run’s ${state.input}`],
        slot && ["Offset", count(slot.offset)],
        slot && [
          "Lives",
          stepLink(model, steps[slot.first_step]),
          " to ",
          stepLink(model, steps[slot.last_step]),
        ],
      ]),
    ),
    writer && section("Written by", operationList(model, [writer], "Its writer")),
    readers.length > 0 && section("Read by", operationList(model, readers, "Its readers")),
  ];
}

export function edgeDetails(model, { from, to, tensors, bytes: size }) {
  const ends = [
    from ? stepLink(model, from) : "the inputs",
    " to ",
    to ? stepLink(model, to) : "the outputs",
  ];
  return [
    title(bytes(size), h("span.soft", "from ", ends)),
    tensorSection(model, "Carries", tensors),
  ];
}

function tensorSection(model, label, tensors) {
  const row = (tensor) =>
    h(
      "li",
      link(name(tensor.name), () => model.select({ tensor })),
      h("span.number", `${tensor.assumed ? "~" : ""}${bytes(tensor.bytes)}`),
      h("code.soft", `${tensor.dtype} ${tensor.shape}${tensor.constant ? " constant" : ""}`),
    );
  return (
    tensors.length > 0 &&
    section(
      label,
      firstFew(tensors, 5, (some) => h("ul.tensors", some.map(row))),
    )
  );
}
