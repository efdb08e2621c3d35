// A plan's view with its cross-references resolved, and what is selected in it.

const COLOURS = 7;

export class PlanModel {
  #listeners = [];

  constructor(view) {
    this.plan = view.plan;
    this.hopsUs = view.hops_us;
    this.onHost = view.on_host;
    this.isIllustrative = view.illustrative;
    this.guessedShapes = Object.entries(view.guessed_shapes);
    this.npuCacheBytes = view.npu_cache_bytes;
    // Without the plan's pins. The vendor's is absent if it is still to be asked for.
    this.baselines = view.baselines;
    this.vendor = view.vendor;
    this.vendorName = view.vendor_name?.replace("'", "’");
    this.vendorLabel = this.vendorName?.replace(/ placement.*/, "");
    this.deploy = {
      suffix: view.deploy_suffix,
      loader: view.loader,
      obstacle: view.not_deployable,
      overlap: view.overlap_note,
      isBuiltIn: view.built_in_system,
    };
    this.bases = view.bases;
    const devices = view.devices.map((device) => ({
      ...device,
      bases: device.bases.map((number) => view.bases[number]),
      launchBasis: view.bases[device.launch_basis],
      transferBasis: view.bases[device.transfer_basis],
    }));
    this.devices = coloured(devices, view.plan.system.host);
    this.graphs = view.graphs.map(({ operation, attribute, tensors }) => {
      const graph = { operation, attribute };
      graph.tensors = new Map(
        tensors.map((tensor) => [tensor.name, { ...tensor, graph, readers: [], isTensor: true }]),
      );
      return graph;
    });
    this.operations = new Map(view.operations.map((op) => [op.name, this.#resolved(op)]));
    this.top = this.#scope(view.plan, this.graphs[0], null);
    for (const op of this.operations.values()) this.#place(op);
    // The plan that the charts show, and what is chosen in it.
    this.selection = { scope: this.top };
    // The steps of the latest run or execution.
    this.measured = null;
  }

  /** Calls `listener(what)` now and at each change: "scope", "selection" or "measured". */
  watch(listener) {
    this.#listeners.push(listener);
    listener("scope");
  }

  /** Takes one of `step`, `operation`, `tensor`, `edge` or `scope`; none clears the selection. */
  select(choice = {}) {
    const step = choice.step ?? choice.operation?.step;
    const scope = choice.scope ?? step?.scope ?? choice.edge?.scope ?? choice.tensor?.graph.scope;
    const before = this.selection.scope;
    this.selection = { ...choice, step, scope: scope ?? before };
    this.#tell(this.selection.scope === before ? "selection" : "scope");
  }

  measure(measured) {
    this.measured = measured;
    this.#tell("measured");
  }

  /** The steps that write or read what is selected, if that is a tensor or an edge. */
  relatedSteps() {
    const { tensor, edge } = this.selection;
    if (edge) return new Set([edge.from, edge.to]);
    return new Set(tensor ? [tensor.writer, ...tensor.readers].map((op) => op?.step) : []);
  }

  #tell(what) {
    for (const listener of this.#listeners) listener(what);
  }

  #resolved(record) {
    const graph = this.graphs[record.graph ?? 0];
    const tensors = (names = []) => names.map((name) => graph.tensors.get(name));
    const op = {
      alternatives: [],
      ...record,
      graph,
      step: null,
      device: this.devices.get(record.device),
      inputs: tensors(record.inputs),
      outputs: tensors(record.outputs),
      basis: this.bases[record.basis],
      inside: [],
    };
    for (const tensor of op.inputs) tensor.readers.push(op);
    for (const tensor of op.outputs) tensor.writer = op;
    return op;
  }

  /** An operation in a body that runs whole belongs to the step of the operation around it. */
  #place(op) {
    if (op.status !== "inside") return;
    op.outer = this.operations.get(op.graph.operation);
    op.outer.inside.push(op);
    op.step = op.outer.step;
  }

  #scope(plan, graph, outerStep) {
    const scope = { plan, graph, outerStep };
    const tensors = (...lists) => lists.flat().map((name) => graph.tensors.get(name));
    graph.scope = scope;
    scope.steps = plan.steps.map((record) => {
      const step = {
        scope,
        index: record.index,
        estimate: record.estimate,
        peakBytes: record.peak_bytes,
        sizes: record.sizes,
        device: this.devices.get(record.device),
        operations: record.operations.map((name) => this.operations.get(name)),
        inputs: tensors(record.model_inputs, record.temps_as_inputs, record.outputs_as_inputs),
        outputs: tensors(record.model_outputs, record.temps_as_outputs),
        results: tensors(record.model_outputs),
      };
      for (const op of step.operations) op.step = step;
      step.bodies = Object.entries(record.bodies ?? {}).map(([attribute, body]) => {
        const isIt = (each) =>
          each.operation === record.operations[0] && each.attribute === attribute;
        return this.#scope(body, this.graphs.find(isIt), step);
      });
      return step;
    });
    for (const slot of plan.pool.temporaries) graph.tensors.get(slot.name).slot = slot;
    scope.pooled = tensors(plan.pool.temporaries.map((slot) => slot.name));
    scope.lanes = [...this.devices.values()].filter(
      (device) => device.isHost || scope.steps.some((step) => step.device === device),
    );
    scope.edges = edgesOf(scope);
    return scope;
  }
}

/** The host comes first, and is grey. The others keep their colours from plan to plan. */
function coloured(devices, host) {
  const others = devices.filter((device) => device.name !== host);
  const all = [
    { ...devices.find((device) => device.name === host), colour: "host", isHost: true },
    ...others.map((device, i) => ({ ...device, colour: `d${i % COLOURS}` })),
  ];
  return new Map(all.map((device) => [device.name, device]));
}

/** One edge for each pair of steps. No `from` is the plan's inputs; no `to`, its outputs. */
function edgesOf(scope) {
  const edges = [];
  const add = (from, to, tensors) => {
    const bytes = tensors.reduce((sum, tensor) => sum + tensor.bytes, 0);
    edges.push({
      scope,
      from,
      to,
      tensors,
      bytes,
      assumed: tensors.some((tensor) => tensor.assumed),
    });
  };
  for (const step of scope.steps) {
    const byWriter = new Map();
    for (const tensor of step.inputs) {
      const writer = tensor.writer?.step ?? null;
      if (!byWriter.has(writer)) byWriter.set(writer, []);
      byWriter.get(writer).push(tensor);
    }
    for (const [writer, tensors] of byWriter) add(writer, step, tensors);
    if (step.results.length) add(step, null, step.results);
  }
  return edges;
}
