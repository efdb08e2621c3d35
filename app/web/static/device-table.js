// Each device's share of the time, what that rests on, and its memory against its capacity.

import { basisInWords, basisTags, computeBases, innermost } from "./basis.js";
import { h } from "./dom.js";
import { bytes, counted, listed, percent, time } from "./format.js";
import { deviceChip, meter, source } from "./parts.js";

export function deviceTable(model) {
  const devices = [...model.devices.values()];
  const total = devices.reduce((sum, device) => sum + device.time_us, 0) || 1;
  const row = (device) =>
    h(
      "tr",
      { class: !device.operations && "idle" },
      h("th", { scope: "row" }, deviceChip(device), device.simulated && source("simulated")),
      h(
        "td",
        h(
          "div.gauge",
          { title: time(device.time_us) },
          meter(device.time_us / total, device.colour),
          device.operations
            ? h(
                "span",
                percent(device.time_us / total),
                h("span.soft", ` · ${counted(device.operations, "op")}`),
              )
            : h("span", "unused"),
        ),
      ),
      h("td", restsOn(model, device)),
      h("td", memory(model, device)),
    );
  const headers = ["Device", "Share of the time", "Its times rest on", "Memory"];
  return h(
    "table.devices",
    { "aria-label": "Devices" },
    h(
      "thead",
      h(
        "tr",
        headers.map((text) => h("th", { scope: "col" }, text)),
      ),
    ),
    h("tbody", devices.map(row)),
  );
}

function restsOn(model, device) {
  const own = innermost(model.top.steps).filter((step) => step.device === device);
  const compute = own.length ? computeBases(own) : device.bases;
  const overheads = Map.groupBy(
    ["launch", "transfer"].filter((part) => own.some((step) => step.estimate[`${part}_us`] > 0)),
    (part) => device[`${part}Basis`],
  );
  const causes = new Set(model.onHost.map((group) => group.reasons[device.name]));
  const why = causes.size === 1 && [...causes][0];
  const line = (basis, words) => h("p.rests", basisTags([basis]), h("span", words));
  return [
    compute.map((basis) => line(basis, basisInWords(basis))),
    [...overheads]
      .filter(([basis]) => !compute.includes(basis))
      .map(([basis, parts]) => line(basis, listed(parts))),
    !compute.length && h("p.rests", `It takes none of the operations${why ? `: ${why}` : ""}.`),
  ];
}

function gauge(device, what, used, limit) {
  const has = limit !== undefined;
  return h(
    "div.gauge",
    has && meter(used / (limit || 1), device.colour),
    h(
      "span",
      bytes(used),
      has && ` of ${bytes(limit)}`,
      h("span.soft", ` ${what}${has ? "" : ", no limit stated"}`),
    ),
  );
}

function memory({ plan: { compiler, together }, npuCacheBytes }, device) {
  const held = device.memory;
  const isCompiled = compiler?.device === device.name;
  const joint = together?.memory[device.name];
  const hasCapacity = held.capacity_bytes !== undefined;
  const hasLimit = hasCapacity || held.memory_bytes !== undefined;
  const parts = [
    ["constants", held.constant_bytes],
    ["state", held.state_bytes],
    ["activations", held.activation_bytes],
  ].filter(([, size]) => size);
  return [
    isCompiled && [
      Object.entries(compiler.memory).map(([name, { needed_bytes, limit_bytes }]) =>
        gauge(
          device,
          name === "flash" ? name : name.toUpperCase(),
          needed_bytes,
          limit_bytes ?? (name === "sram" ? npuCacheBytes : undefined),
        ),
      ),
      h("p.hint", `For the whole file, as ${compiler.name} lays it out.`),
    ],
    (hasLimit || !isCompiled) && [
      (hasCapacity || !hasLimit) && gauge(device, "in all", held.total_bytes, held.capacity_bytes),
      held.memory_bytes !== undefined &&
        gauge(device, "for constants", held.constant_bytes, held.memory_bytes),
      h("p.hint", parts.map(([what, size]) => `${what} ${bytes(size)}`).join(" · ")),
    ],
    joint && gauge(device, "with the other models", joint.total_bytes, joint.capacity_bytes),
  ];
}
