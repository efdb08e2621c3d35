// Lays out steps in a lane per device, and routes edges through the gutters between lanes.
// It takes one pass and no recursion, so thousands of steps are no trouble.

export const NODE_HEIGHT = 46;
const TERMINAL_WIDTH = 26;
const LEAST_PITCH = 62;
const MOST_PITCH = 170;
const TRACK = 13;
const MOST_TRACKS = 7;
const LABEL_WIDTH = 50;
const MARGIN = 4;

export function layOut(scope, available) {
  const nodes = placed(scope, available);
  const routes = scope.edges.map((edge) => ({
    edge,
    from: nodes.get(edge.from ?? "inputs"),
    to: nodes.get(edge.to ?? "outputs"),
  }));
  // Gutter n lies above lane n. An edge runs in the one beside its target, on its source's side.
  const gutters = Array.from({ length: scope.lanes.length + 1 }, () => []);
  const run = (route, fromAbove) =>
    gutters[route.to.lane + (fromAbove ? 0 : 1)].push(Object.assign(route, { fromAbove }));
  for (const route of routes.filter(({ from, to }) => from.lane !== to.lane))
    run(route, route.from.lane < route.to.lane);
  // An edge within a lane goes straight if it can, and otherwise by the quieter side.
  const crowds = gutters.map((members) => members.length);
  for (const route of routes.filter(({ from, to }) => from.lane === to.lane)) {
    const { from, to } = route;
    route.straight = from.next === to && to.x - from.right >= LABEL_WIDTH;
    if (!route.straight) run(route, crowds[to.lane] <= crowds[to.lane + 1]);
  }
  const lanes = [];
  let y = 0;
  for (const [index, members] of gutters.entries()) {
    const tracks = assignTracks(members);
    const isOuter = index === 0 || index === scope.lanes.length;
    const room = tracks ? 16 + tracks * TRACK : isOuter ? 8 : 14;
    for (const route of members) route.y = y + 8 + (route.track + 0.5) * TRACK;
    lanes.push(y + room);
    y += room + NODE_HEIGHT;
  }
  const height = lanes.pop();
  for (const node of nodes.values()) node.y = lanes[node.lane];
  for (const route of routes) Object.assign(route, traced(route));
  const width = Math.max(available, Math.floor(nodes.get("outputs").right + MARGIN));
  return { width, height, lanes, nodes, routes };
}

/** A step comes after those that it reads from and those before it on its device. */
function placed(scope, available) {
  const columns = new Map();
  const latest = new Map();
  for (const step of scope.steps) {
    const before = [latest.get(step.device), ...step.inputs.map((tensor) => tensor.writer?.step)];
    columns.set(
      step,
      1 + before.reduce((most, other) => Math.max(most, columns.get(other) ?? -1), -1),
    );
    latest.set(step.device, step);
  }
  const count = 1 + [...columns.values()].reduce((most, column) => Math.max(most, column), 0);
  const ends = 2 * (TERMINAL_WIDTH + MARGIN);
  const gap = Math.max(12, Math.min((available - ends) / (count + 1) - 70, 64));
  const pitch = Math.min(Math.max((available - ends - gap) / count, LEAST_PITCH), MOST_PITCH);
  const start = MARGIN + TERMINAL_WIDTH + gap;
  const nodes = new Map([["inputs", { lane: 0, x: MARGIN, width: TERMINAL_WIDTH }]]);
  for (const [step, column] of columns) {
    nodes.set(step, {
      lane: scope.lanes.indexOf(step.device),
      x: start + column * pitch,
      width: pitch - gap,
    });
  }
  nodes.set("outputs", { lane: 0, x: start + count * pitch, width: TERMINAL_WIDTH, isLast: true });
  const sharing = Map.groupBy(nodes.values(), (node) => node.x);
  const last = [];
  for (const node of nodes.values()) {
    node.right = node.x + node.width;
    // Steps of one column each have their own place in the gap after it.
    const fellows = sharing.get(node.x);
    node.turn =
      node.right + (Math.min(gap, 28) * (fellows.indexOf(node) + 1)) / (fellows.length + 1);
    if (last[node.lane]) last[node.lane].next = node;
    last[node.lane] = node;
  }
  return nodes;
}

/** Edges from one step share a track, and a track is used again once it is clear. */
function assignTracks(routes) {
  const buses = new Map();
  const arrivals = new Map();
  for (const route of routes) {
    const earlier = arrivals.get(route.to) ?? 0;
    arrivals.set(route.to, earlier + 1);
    route.port = route.to.isLast
      ? route.to.right - 8 - (earlier % 3) * 6
      : route.to.x + 9 + (earlier % 5) * 6;
    route.to.lastPort = Math.max(route.to.lastPort ?? 0, route.port);
    if (!buses.has(route.from)) buses.set(route.from, []);
    buses.get(route.from).push(route);
  }
  const clearFrom = [];
  for (const [from, members] of [...buses].sort(([a], [b]) => a.x - b.x)) {
    // Nothing lies beyond the outputs, so their labels go before the edge.
    const start = from.turn - (members.some((route) => route.to.isLast) ? LABEL_WIDTH : 0);
    let track = clearFrom.findIndex((x) => x <= start);
    if (track < 0 && clearFrom.length < MOST_TRACKS) track = clearFrom.length;
    if (track < 0) track = clearFrom.indexOf(Math.min(...clearFrom));
    const end = members.reduce(
      (most, route) => Math.max(most, route.to.lastPort + LABEL_WIDTH - 4),
      0,
    );
    clearFrom[track] = Math.max(clearFrom[track] ?? 0, end);
    for (const route of members) route.track = track;
  }
  return clearFrom.length;
}

function traced({ from, to, straight, fromAbove, port, y }) {
  const level = from.y + NODE_HEIGHT / 2;
  if (straight) {
    return {
      line: `M${from.right} ${level}H${to.x - 4}`,
      arrow: `M${to.x} ${level}l-6 -3v6z`,
      label: { x: (from.right + to.x) / 2 - 2, y: level - 8, "text-anchor": "middle" },
    };
  }
  const inset = to.isLast ? 12 : 0;
  const [first, last] = [Math.sign(y - level), fromAbove ? 1 : -1];
  const end = fromAbove ? to.y + inset : to.y + NODE_HEIGHT - inset;
  const [x, r] = [from.turn, 3];
  return {
    line:
      `M${from.right} ${level}H${x - r}q${r} 0 ${r} ${r * first}V${y - r * first}q0 ${r * first} ${r} ${r * first}` +
      `H${port - r}q${r} 0 ${r} ${r * last}V${end - 4 * last}`,
    arrow: `M${port} ${end}l-3 ${-6 * last}h6z`,
    label: to.isLast ? { x: x - 4, y, "text-anchor": "end" } : { x: to.lastPort + 4, y },
  };
}
