// A lane per device against time: as estimated and, after a run, as measured.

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
    return draw(scope.lanes, estimatedBars(scope), width);
  });
  const key = ["launch", "transfer", "compute"].map((part) =>
    h("span.key", h("i", { class: part }), part),
  );
  const caption = h("p.caption");
  model.watch(() => fill(caption, captionOf(model.selection.scope.plan)));
  const controls = [h("span.legend", key), estimated.zoomButtons("the estimated timeline")];
  return panel(
    "Timeline",
    { tags: source("estimated"), tools: controls },
    estimated.element,
    caption,
    measuredPart(model),
  );
}

function captionOf({ objective, estimate }) {
  if (objective === "makespan")
    return `Devices work side by side. One step after another would take ${time(estimate.latency_us)}.`;
  if (objective !== "throughput") return null;
  return `One request is shown. With many in flight, the busiest device sets the period: ${time(estimate.period_us)}.`;
}

function estimatedBars(scope) {
  let clock = 0;
  return scope.steps.map((step) => {
    const { estimate } = step;
    const start = scope.plan.objective === "makespan" ? estimate.start_us : clock;
    clock += estimate.time_us;
    const parts = ["launch", "transfer", "compute"].map((part) => [part, estimate[`${part}_us`]]);
    const detail = parts.map(([part, us]) => `${part} ${time(us)}`).join(", ");
    return {
      step,
      device: step.device,
      start,
      length: estimate.time_us,
      parts,
      title: `${stepTitle(step)} (${detail})`,
    };
  });
}

function measuredPart(model) {
  const chart = new Chart(model, "Measured timeline", (width) => {
    const bars = measuredBars(model);
    const lanes = [...model.devices.values()].filter(
      (d) => model.top.lanes.includes(d) || bars.some((bar) => bar.device === d),
    );
    return draw(lanes, bars, width);
  });
  const total = h("span.hint");
  const caption = h("p.caption");
  const header = h(
    "header",
    h("h3", "Last run"),
    source("measured"),
    total,
    h("div.tools", chart.zoomButtons("the measured timeline")),
  );
  const part = h("div.measured-part", header, chart.element, caption);
  model.watch((what) => {
    if (what === "selection") return;
    const bars = measuredBars(model);
    part.hidden = !bars.length || model.selection.scope !== model.top;
    if (part.hidden) return;
    const simulated = [...new Set(bars.map((bar) => bar.device))].filter(
      (device) => device.simulated,
    );
    fill(
      total,
      simulated.length > 0 && [source("simulated"), " "],
      model.measured.stepped
        ? `${time(endOf(bars))}, without the pauses between steps`
        : time(model.measured.wall_us),
    );
    fill(
      caption,
      simulated.length > 0 &&
        `Hollow bars are simulated: the service’s processor did the work of ${listed(simulated.map((d) => d.name))}, ` +
          "so their times say nothing about real hardware.",
    );
    chart.redraw();
  });
  return part;
}

function measuredBars(model) {
  let clock = 0;
  return (model.measured?.steps ?? []).map((report) => {
    const device = model.devices.get(report.device);
    const start = model.measured.stepped ? clock : report.started_us;
    clock += report.wall_us;
    const how = `${report.fell_back ? ", after falling back" : ""}${device.simulated ? ", simulated" : ""}`;
    return {
      step: model.top.steps[report.index],
      device,
      start,
      length: report.wall_us,
      parts: [[device.simulated ? "hollow" : "compute", report.wall_us]],
      title: `Step ${report.index} on ${device.name}${how}: measured ${time(report.wall_us)}`,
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
  const items = bars.map(({ step, device, start, length, parts, title }) => {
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
    const hasRoom = parts.at(-1)[1] * scale > 8 + 7 * String(step.index).length;
    const element = svg(
      "g.span",
      { class: device.colour },
      svg("title", title),
      pieces,
      hasRoom && svg("text", { x: x + wide - 4, y: y + BAR / 2, "text-anchor": "end" }, step.index),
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
