// Pins that wait for the next plan, and the tray that lists them.

import { button, fill, h } from "./dom.js";
import { counted } from "./format.js";
import { deviceChip, link, name } from "./parts.js";

const MOST_LISTED = 3;

export class Pins {
  #model;
  #planned;
  #draft;
  #changes = h("div.changes");
  #actions;

  /** `activity` shows the progress of `replan(pins)`. */
  constructor(model, activity, replan) {
    this.#model = model;
    this.#planned = new Map(Object.entries(model.plan.options.pins));
    this.#draft = new Map(this.#planned);
    this.#actions = h(
      "div.beside",
      button("Discard", () => {
        activity.cancel();
        this.#change(() => (this.#draft = new Map(this.#planned)));
      }),
      button("Re-plan", () => replan(Object.fromEntries(this.#draft)), { class: "primary" }),
    );
    this.tray = h(
      "div.tray.panel",
      { role: "region", "aria-label": "Re-planning" },
      this.#changes,
      this.#actions,
      activity.element,
    );
    this.#draw();
  }

  button(op, device) {
    const toggle = () =>
      this.#draft.get(op.name) === device
        ? this.#draft.delete(op.name)
        : this.#draft.set(op.name, device);
    const attributes = {
      class: "small pin",
      "aria-label": `Pin to ${device}`,
      "data-operation": op.name,
      "data-device": device,
    };
    return this.#mark(button("", () => this.#change(toggle), attributes));
  }

  clearButton() {
    return (
      this.#planned.size > 0 && button("Remove pins", () => this.#change(() => this.#draft.clear()))
    );
  }

  #mark(pin) {
    const isPinned = this.#draft.get(pin.dataset.operation) === pin.dataset.device;
    pin.setAttribute("aria-pressed", isPinned);
    return fill(pin, isPinned ? "Pinned" : "Pin here");
  }

  #change(edit) {
    edit();
    for (const pin of document.querySelectorAll("button.pin")) this.#mark(pin);
    this.#draw();
  }

  #draw() {
    const names = [...new Set([...this.#draft.keys(), ...this.#planned.keys()])];
    const changed = names.filter((each) => this.#draft.get(each) !== this.#planned.get(each));
    const item = (each) => {
      const device = this.#model.devices.get(this.#draft.get(each));
      const open = () => this.#model.select({ operation: this.#model.operations.get(each) });
      return h(
        "span.beside",
        link(name(each), open),
        device ? [h("span.soft", "to"), deviceChip(device)] : h("span.soft", "unpinned"),
      );
    };
    const more = changed.length - MOST_LISTED;
    fill(
      this.#changes,
      changed.slice(-MOST_LISTED).map(item),
      more > 0 && h("span.soft", `and ${counted(more, "other")}`),
    );
    this.#actions.hidden = this.#changes.hidden = !changed.length;
  }
}
