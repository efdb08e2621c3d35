// Latency against energy: the plans that no other beats on both.

import { ticks, timeLabels } from "./chart.js";
import { button, fill, h, svg } from "./dom.js";
import { STRATEGIES, count, energy, percent, time } from "./format.js";
import { empty, table } from "./parts.js";

const HEIGHT = 220;
const [LEFT, RIGHT, TOP, BOTTOM] = [58, 20, 22, 36];
// A rule this many times worse than the frontier would squeeze it into a corner.
const FARTHEST = 1.6;

/** `replan(point)` is given only where the plan can be changed. */
export function frontier(comparison, { plan, baselines, vendor, vendorLabel }, replan) {
  const points = comparison.frontier;
  if (!points.length || !plan.steps.length)
    return empty("There is nothing to trade between latency and energy.");
  const own = { ...plan.estimate, label: "This plan", isOwn: true };
  const rules = [
    vendor ? [vendorLabel, vendor] : [STRATEGIES.nnapi, baselines.nnapi],
    [STRATEGIES.host, baselines.host],
  ]
    .filter(([, rule]) => rule?.estimate)
    .map(([label, rule]) => ({ ...rule.estimate, label }));
  const reach = (key) => FARTHEST * Math.max(...[own, ...points].map((point) => point[key]));
  const isNear = (rule) => rule.latency_us <= reach("latency_us") && rule.energy <= reach("energy");
  const marks = [own, ...rules.filter((rule) => isNear(rule) && !isSame(rule, own))];
  const holder = h("div.scatter");
  new ResizeObserver(() =>
    requestAnimationFrame(() => fill(holder, scatter(points, marks, holder.clientWidth))),
  ).observe(holder);
  const row = (point, i) => [
    i + 1,
    time(point.latency_us),
    energy(point.energy),
    count(point.steps),
    isSame(point, own)
      ? h("span.soft", "this plan")
      : replan && button("Plan it", () => replan(point), { class: "small" }),
  ];
  const far = rules
    .filter((rule) => !isNear(rule))
    .map(
      (rule) =>
        `${rule.label} lies off the chart, at ${time(rule.latency_us)} and ${energy(rule.energy)}. `,
    );
  return [
    holder,
    table(["Plan", ">Latency", ">Energy", ">Steps", ">"], points.map(row)),
    h("p.caption", tradeInWords(points), far),
  ];
}

/** The axes do not start at zero, so this says how much is really at stake. */
function tradeInWords(points) {
  if (points.length === 1) return "One plan is both the fastest and the most frugal. ";
  const [first, last] = [points[0], points.at(-1)];
  const saved = percent(1 - last.energy / first.energy);
  return `From the first to the last, ${time(last.latency_us - first.latency_us)} more saves ${saved} of the energy. `;
}

function isSame(a, b) {
  return ["latency_us", "energy"].every((key) => Math.abs(a[key] - b[key]) <= 1e-6 * b[key]);
}

function scaleOf(values, start, end, wanted) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const margin = (most - least) * 0.14 || most * 0.1 || 1;
  const [low, high] = [Math.max(least - margin, 0), most + margin];
  return {
    at: (value) => start + ((value - low) / (high - low)) * (end - start),
    ticks: ticks(low, high, wanted),
  };
}

function scatter(points, marks, width) {
  const all = [...points, ...marks];
  const floor = HEIGHT - BOTTOM;
  const x = scaleOf(
    all.map((point) => point.latency_us),
    LEFT,
    width - RIGHT,
    width / 90,
  );
  const y = scaleOf(
    all.map((point) => point.energy),
    floor,
    TOP,
    5,
  );
  const at = (point) => [x.at(point.latency_us), y.at(point.energy)];
  const title = (label, point) =>
    svg("title", `${label}: estimated ${time(point.latency_us)}, ${energy(point.energy)}`);
  const stairs = points
    .map((point, i) => (i ? `H${at(point)[0]}V${at(point)[1]}` : `M${at(point).join(" ")}`))
    .join("");
  let labelled = [-99, -99];
  const dot = (point, i) => {
    const [cx, cy] = at(point);
    const hasRoom = Math.hypot(cx - labelled[0], cy - labelled[1]) > 12;
    if (hasRoom) labelled = [cx, cy];
    return svg(
      "g.point",
      title(`Plan ${i + 1}`, point),
      svg("circle", { cx, cy, r: 3.5 }),
      hasRoom && svg("text.tick", { x: cx - 9, y: cy + 10, "text-anchor": "end" }, i + 1),
    );
  };
  const mark = (point) => {
    const [cx, cy] = at(point);
    const side = cx > width - 110 ? { x: cx - 11, "text-anchor": "end" } : { x: cx + 11 };
    const shape = point.isOwn
      ? svg("circle", { cx, cy, r: 7 })
      : svg("path", { d: `M${cx} ${cy - 5}l5 5-5 5-5-5z` });
    return svg(
      "g.mark",
      { class: point.isOwn && "own" },
      title(point.label, point),
      shape,
      svg("text", { ...side, y: cy - (point.isOwn ? 8 : 0) }, point.label),
    );
  };
  return svg(
    "svg",
    {
      width,
      height: HEIGHT,
      role: "img",
      "aria-label": "Estimated energy against latency. The table below has the figures.",
    },
    timeLabels(x.ticks).map((label, i) => [
      svg("path.grid", { d: `M${x.at(x.ticks[i])} ${TOP}V${floor}` }),
      svg("text.tick", { x: x.at(x.ticks[i]), y: floor + 11, "text-anchor": "middle" }, label),
    ]),
    y.ticks.map((value) => [
      svg("path.grid", { d: `M${LEFT} ${y.at(value)}H${width - RIGHT}` }),
      svg(
        "text.tick",
        { x: LEFT - 6, y: y.at(value), "text-anchor": "end" },
        value.toLocaleString("en-US"),
      ),
    ]),
    svg("text.tick", { x: LEFT - 6, y: 9, "text-anchor": "end" }, "energy"),
    svg("text.tick", { x: width - RIGHT, y: floor + 26, "text-anchor": "end" }, "latency"),
    svg("path.stairs", { d: stairs }),
    marks.map(mark),
    points.map(dot),
  );
}
