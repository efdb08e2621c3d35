// A lane per device against time: as estimated and, after a run, as measured.

import { basesOf, basisTags } from "./basis.js";
import { Chart, laneLabel, stepTitle, ticks, timeLabels } from "./chart.js";
import { fill, h, svg } from "./dom.js";
import { listed, time } from "./format.js";
import { panel, source } from "./parts.js";

const LANE = 34;
const BAR = 20;
const AXIS = 22;

export function timeline(model) {
  const estimated = new Chart(model, "Estimated timeline", (width) => {
    const { scope } = model.selection;
    const bars = estimatedBars(model, scope.plan, (index) => scope.steps[index]);
    return draw(scope.lanes, bars, width);
  });
  const key = ["launch", "transfer", "compute"].map((part) =>
    h("span.key", h("i", { class: part }), part),
  );
  const caption = h("p.caption");
  model.watch(() => fill(caption, captionOf(model.selection.scope.plan)));
  const controls = [h("span.legend", key), estimated.zoomButtons("the estimated timeline")];
  return panel(
    "Timeline",
    { tags: [source("estimated"), basisTags(basesOf(model.top.steps))], tools: controls },
    estimated.element,
    caption,
    reshapedPart(model),
    measuredPart(model),
  );
}

/** The plan's step of that number, unless the last run's shapes needed a plan of their own. */
export function stepThatRan(model, index) {
  const ran = (model.measured.plan_at_shapes ?? model.plan).steps[index];
  const step = model.top.steps[index];
  const names = new Set(ran.operations);
  const isSame =
    step?.device.name === ran.device &&
    step.operations.length === names.size &&
    step.operations.every((op) => names.has(op.name));
  return isSame ? step : undefined;
}

function captionOf({ objective, estimate }) {
  if (objective === "makespan")
    return `Devices work side by side. One step after another would take ${time(estimate.latency_us)}.`;
  if (objective !== "throughput") return null;
  return `One request is shown. With many in flight, the busiest device sets the period: ${time(estimate.period_us)}.`;
}

function estimatedBars(model, plan, stepAt) {
  let clock = 0;
  return plan.steps.map((record) => {
    const { estimate, index } = record;
    const device = model.devices.get(record.device);
    const start = plan.objective === "makespan" ? estimate.start_us : clock;
    clock += estimate.time_us;
    const parts = ["launch", "transfer", "compute"].map((part) => [part, estimate[`${part}_us`]]);
    const detail = parts.map(([part, us]) => `${part} ${time(us)}`).join(", ");
    return {
      index,
      step: stepAt(index),
      device,
      start,
      length: estimate.time_us,
      parts,
      title: `${stepTitle({ ...record, device })} (${detail})`,
    };
  });
}

function reshapedPart(model) {
  const bars = () => {
    const plan = model.measured?.plan_at_shapes;
    return plan ? estimatedBars(model, plan, (index) => stepThatRan(model, index)) : [];
  };
  const describe = () => ({ total: time(model.measured.estimated_us) });
  const names = { title: "At the last run’s shapes", chart: "Timeline at the last run’s shapes" };
  return runPart(model, names, "estimated", bars, describe);
}

function measuredPart(model) {
  const describe = (bars) => {
    const { simulated, stepped, wall_us: wall } = model.measured;
    return {
      total: [
        simulated.length > 0 && [source("simulated"), " "],
        stepped ? `${time(endOf(bars))}, without the pauses between steps` : time(wall),
      ],
      caption:
        simulated.length > 0 &&
        `Hollow bars are simulated: the service’s processor did the work of ${listed(simulated)}, ` +
          "so their times say nothing about real hardware.",
    };
  };
  const names = { title: "Last run", chart: "Measured timeline" };
  return runPart(model, names, "measured", () => measuredBars(model), describe);
}

/** A chart that is there only while the last run gives it bars. */
function runPart(model, names, basis, barsOf, describe) {
  const chart = new Chart(model, names.chart, (width) => {
    const bars = barsOf();
    const lanes = [...model.devices.values()].filter(
      (d) => model.top.lanes.includes(d) || bars.some((bar) => bar.device === d),
    );
    return draw(lanes, bars, width);
  });
  const [total, caption] = [h("span.hint"), h("p.caption")];
  const zoom = h("div.tools", chart.zoomButtons(`the ${names.chart.toLowerCase()}`));
  const header = h("header", h("h3", names.title), source(basis), total, zoom);
  const part = h("div.measured-part", header, chart.element, caption);
  model.watch((what) => {
    if (what === "selection") return;
    const bars = barsOf();
    part.hidden = !bars.length || model.selection.scope !== model.top;
    if (part.hidden) return;
    const words = describe(bars);
    fill(total, words.total);
    fill(caption, words.caption);
    chart.redraw();
  });
  return part;
}

function measuredBars(model) {
  let clock = 0;
  return (model.measured?.steps ?? []).map((report) => {
    const { index, simulated, wall_us: length } = report;
    const start = model.measured.stepped ? clock : report.started_us;
    clock += length;
    const how = [
      `Step ${index} on ${report.device}`,
      report.fell_back && "after falling back",
      simulated && `with ${listed(report.simulated_devices)} simulated`,
    ];
    return {
      index,
      step: stepThatRan(model, index),
      device: model.devices.get(report.device),
      start,
      length,
      parts: [[simulated ? "hollow" : "compute", length]],
      title: `${how.filter(Boolean).join(", ")}: measured ${time(length)}`,
    };
  });
}

function endOf(bars) {
  return bars.reduce((most, bar) => Math.max(most, bar.start + bar.length), 0);
}

function draw(lanes, bars, width) {
  const end = endOf(bars) || 1;
  const scale = (width - 4) / end;
  const floor = lanes.length * LANE;
  const items = bars.map(({ index, step, device, start, length, parts, title }) => {
    const [x, y] = [2 + start * scale, lanes.indexOf(device) * LANE + (LANE - BAR) / 2];
    // A hair short, so that two steps in a row stay two.
    const wide = Math.max(length * scale - (length * scale > 4 ? 1 : 0), 1);
    let offset = x;
    const pieces = parts
      .filter(([, us]) => us > 0)
      .map(([part, us]) => {
        offset += (us / length) * wide;
        return svg("rect", {
          class: part,
          x: offset - (us / length) * wide,
          y,
          width: (us / length) * wide,
          height: BAR,
        });
      });
    const hasRoom = parts.at(-1)[1] * scale > 8 + 7 * String(index).length;
    const element = svg(
      "g.span",
      { class: device.colour },
      svg("title", title),
      pieces,
      hasRoom && svg("text", { x: x + wide - 4, y: y + BAR / 2, "text-anchor": "end" }, index),
      svg("rect.ring", { x: x - 1, y: y - 2, width: wide + 2, height: BAR + 4, rx: 2 }),
    );
    return { element, x: x + wide / 2, choice: { step } };
  });
  const marks = ticks(0, end, width / 90);
  const axis = timeLabels(marks).map((label, i) => {
    const x = 2 + marks[i] * scale;
    const anchor = i === 0 ? "start" : x > width - 24 ? "end" : "middle";
    return [
      svg("path.grid", { d: `M${x} 0V${floor + 4}` }),
      svg("text.tick", { x, y: floor + 13, "text-anchor": anchor }, label),
    ];
  });
  return {
    width,
    height: floor + AXIS,
    items,
    labels: lanes.map((device, i) => laneLabel(device, (i + 0.5) * LANE)),
    shapes: [svg("g", { "aria-hidden": "true" }, axis), items.map((item) => item.element)],
  };
}
