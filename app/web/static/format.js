// Figures in words, with the units that the command line uses.

export function count(number) {
  return number.toLocaleString("en-US", { maximumFractionDigits: 0 });
}

export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function time(us) {
  if (us < 999.5) return `${us.toFixed(us >= 100 || us === 0 ? 0 : us < 1 ? 2 : 1)} µs`;
  return us < 1e6 ? `${(us / 1e3).toFixed(2)} ms` : `${(us / 1e6).toFixed(2)} s`;
}

/** Three digits at most, for axes and other tight places. */
export function shortTime(us) {
  const [scale, unit] = us < 999.5 ? [1, "µs"] : us < 999_500 ? [1e3, "ms"] : [1e6, "s"];
  return `${Number((us / scale).toPrecision(3))} ${unit}`;
}

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; size >= 1024 && unit < units.length - 1; unit++) size /= 1024;
  return `${Number(size.toFixed(size >= 100 ? 0 : 1))} ${units[unit]}`;
}

export function percent(share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(share * 100).toFixed(1)}%`;
}

export function energy(units) {
  return `${units < 100 ? Number(units.toPrecision(3)) : count(units)} units`;
}

export const FIGURES = {
  latency: { key: "latency_us", name: "latency", meaning: "one step after another" },
  makespan: { key: "makespan_us", name: "makespan", meaning: "devices working side by side" },
  throughput: { key: "period_us", name: "period", meaning: "between answers, with many in flight" },
  energy: { key: "energy", name: "energy", meaning: "a unit is a microsecond of host work" },
};

export const STRATEGIES = {
  search: "Search",
  nnapi: "NNAPI’s rule",
  priority: "Priority order",
  host: "Host only",
};

export function costOf(plan) {
  return plan.estimate[FIGURES[plan.objective].key];
}

export function cost(value, objective) {
  return objective === "energy" ? energy(value) : time(value);
}

export function shape(dims) {
  return dims ? `[${dims.map((dim) => dim ?? "?").join(", ")}]` : "[unknown rank]";
}

/** Keeps the end, where the names in a model differ. */
export function tail(name, length) {
  return name.length <= length ? name : `…${name.slice(1 - length)}`;
}

/** Past the first `most`, it only counts them. */
export function listed(names, most = Infinity) {
  const more = names.length > most ? [`${names.length - most} more`] : [];
  return new Intl.ListFormat("en-GB").format([...names.slice(0, most), ...more]);
}

// The planner's two ways to say that a deadline is too short, and what would do. Both are in µs.
const RAISE_DEADLINE = /the deadline from ([\d.e+]+) to ([\d.e+]+) µs/;
const OVER_DEADLINE = /([\d,.]+) µs, over the deadline of ([\d,.e+]*\d)/;
const POOL_NEEDED = /the pool limit from \d+ to (\d+)|its pool takes (\d+) bytes/;

function ms(us) {
  return Number((String(us).replaceAll(",", "") / 1000).toFixed(5));
}

/** Whole microseconds, upwards, and past any rounding down to a tenth. */
function enoughMs(us) {
  return ms(Math.ceil(ms(us) * 1000 + 0.05));
}

/** The service speaks in the units and flags of the command line. */
export function inPageTerms(message) {
  return message
    .replace(RAISE_DEADLINE, (_, from, to) => `the deadline from ${ms(from)} to ${enoughMs(to)} ms`)
    .replace(OVER_DEADLINE, (_, us, limit) => `${ms(us)} ms, over the deadline of ${ms(limit)} ms`)
    .replace("--relaxed allows that", "allow float16 to use it");
}

/** The limits that would give a plan, as far as the planner's message tells. */
export function neededLimits(message) {
  const us = message.match(RAISE_DEADLINE)?.[2] ?? message.match(OVER_DEADLINE)?.[1];
  const pool = message.match(POOL_NEEDED);
  return {
    deadlineMs: us && enoughMs(us),
    poolBytes: pool ? Number(pool[1] ?? pool[2]) : undefined,
  };
}
