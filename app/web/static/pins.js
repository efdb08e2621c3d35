// Pins that wait for the next plan, and the tray that lists them.

import { button, fill, focusWithin, h } from "./dom.js";
import { counted } from "./format.js";
import { deviceChip, link, name } from "./parts.js";

const MOST_LISTED = 3;

export class Pins {
  #model;
  #planned;
  #draft;
  #changes = h("div.changes");
  #remedies = h("div.remedies");
  #activity;
  #lastPressed = null;

  /** `activity` shows the progress of `replan()`. */
  constructor(model, activity, replan) {
    this.#model = model;
    this.#planned = new Map(Object.entries(model.plan.options.pins));
    this.#draft = new Map(this.#planned);
    this.#activity = activity;
    const discard = () => {
      activity.cancel();
      this.#change(() => (this.#draft = new Map(this.#planned)));
      // The tray has gone, and the focus with it.
      const pin = this.#lastPressed;
      (pin?.checkVisibility() ? pin : this.tray.closest("main")).focus({ preventScroll: true });
    };
    this.tray = h(
      "div.tray",
      { role: "region", "aria-label": "Re-planning" },
      this.#changes,
      h(
        "div.actions",
        button("Discard", discard),
        button("Re-plan", () => replan(), { class: "primary" }),
      ),
      activity.element,
      this.#remedies,
    );
    this.#draw();
  }

  /** Those of the plan, with the reader's changes. */
  get chosen() {
    return Object.fromEntries(this.#draft);
  }

  /** Shown under the error of the attempt that has just failed. */
  offer(remedies) {
    fill(this.#remedies, remedies);
  }

  focusRemedy() {
    if (this.#remedies.childElementCount) focusWithin(this.#remedies);
  }

  button(op, device) {
    const toggle = () => {
      if (this.#draft.get(op.name) === device) return this.#draft.delete(op.name);
      for (const [other, its] of this.#draft)
        if (its !== device && this.#movesWith(op, this.#model.operations.get(other)))
          this.#draft.delete(other);
      this.#draft.set(op.name, device);
    };
    const onclick = (event) => {
      this.#lastPressed = event.currentTarget;
      this.#change(toggle);
    };
    const attributes = {
      class: "small pin",
      "aria-label": `Pin to ${device}`,
      "data-operation": op.name,
      "data-device": device,
    };
    return this.#mark(button("", onclick, attributes));
  }

  clearButton() {
    return (
      this.#planned.size > 0 && button("Remove pins", () => this.#change(() => this.#draft.clear()))
    );
  }

  /** A group goes to one device, and so does all that is within a pinned If or Loop. */
  #movesWith(a, b) {
    const isWithin = (inner, outer) => {
      const around = this.#model.operations.get(inner.graph.operation);
      return Boolean(around) && (around === outer || isWithin(around, outer));
    };
    return (a.group !== undefined && a.group === b.group) || isWithin(a, b) || isWithin(b, a);
  }

  #mark(pin) {
    const isPinned = this.#draft.get(pin.dataset.operation) === pin.dataset.device;
    pin.setAttribute("aria-pressed", isPinned);
    return fill(pin, isPinned ? "Pinned" : "Pin here");
  }

  #change(edit) {
    edit();
    // An error was about other pins.
    if (!this.#activity.isBusy) this.#activity.cancel();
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
    this.#changes.hidden = !changed.length;
  }
}
