// Choosing a system that suits the model, and adding, replacing and deleting one's own.

import { Activity } from "./activity.js";
import { call, checkUnchanged } from "./api.js";
import { button, fill, h } from "./dom.js";
import { draft, remember } from "./draft.js";
import { listed } from "./format.js";
import { stem } from "./given-files.js";
import { FORMATS, notices, takes } from "./suitability.js";

const GROUPS = ["Chips", "Your own", "Illustrative, with made-up speeds", "No accelerator"];

export class SystemPicker {
  #systems;
  #model = null;
  #suggested = null;
  #sizes = "fixed";
  #activity;
  #select = h("select", { "aria-label": "System" });
  #relaxed = h("input", { type: "checkbox" });
  #delete = button("Delete", () => this.#remove(), { "aria-label": "Delete the system" });
  #about = h("p.hint");
  #notices = h("div.stack.notices", { role: "status" });
  #question = h("div.question");

  constructor(offered, leaving) {
    this.#systems = new Map(offered.map((system) => [system.name, system]));
    this.#activity = new Activity(leaving);
    const file = h("input", { type: "file", hidden: true, "aria-label": "System file" });
    file.addEventListener("change", () => this.add([...file.files]).then(() => (file.value = "")));
    this.#select.addEventListener("change", () => this.#choose(this.#select.value));
    this.#relaxed.addEventListener("change", () => {
      remember({ relaxed: this.#relaxed.checked });
      this.#draw();
    });
    this.element = h(
      "div.stack",
      h(
        "div.system",
        this.#select,
        button("Add from a file", () => file.click()),
        this.#delete,
        file,
      ),
      this.#activity.element,
      this.#question,
      this.#about,
      h("label.check", this.#relaxed, "Allow float32 to run as float16"),
      this.#notices,
    );
  }

  /** Its part of a request. */
  read() {
    return { system: this.#select.value, relaxed: this.#relaxed.checked };
  }

  /** Until someone chooses a system, it follows the model. `suggested` is an example's own. */
  suit(model, suggested, isNew) {
    [this.#model, this.#suggested] = [model, this.#systems.get(suggested)];
    if (isNew && this.#suggested && !takes(this.#current(), this.#model))
      remember({ system: null });
    this.#draw();
  }

  set sizes(value) {
    if (value === this.#sizes) return;
    this.#sizes = value;
    this.#draw();
  }

  async add(files) {
    fill(this.#question);
    const work = async ({ signal }) => {
      for (const file of files) {
        await checkUnchanged(file);
        // A copy, since the file may be saved again while a question about it waits.
        const body = new Blob([await file.arrayBuffer()]);
        const path = `systems?default_name=${encodeURIComponent(stem(file.name))}`;
        try {
          this.#stored(await call("POST", path, { body, signal }));
        } catch (error) {
          if (error.name_taken !== undefined) this.#askAbout(error.name_taken, file, body);
          else if (error.status !== 400) throw error;
          else throw new Error(`${file.name}: ${error.message.replace(/^system: /i, "")}`);
        }
      }
    };
    await this.#activity.run("Reading the system", work, { key: files });
  }

  #askAbout(taken, file, body) {
    const answer = (name) => () => {
      question.remove();
      this.#select.focus();
      if (name === null) return;
      this.#activity.run(`Storing ${name}`, async ({ signal }) =>
        this.#stored(await call("PUT", pathOf(name), { body, signal })),
      );
    };
    const isOwn = (this.#systems.get(taken)?.source ?? "uploaded") === "uploaded";
    let free = stem(file.name);
    for (let n = 2; free === taken || this.#systems.has(free); n++)
      free = `${stem(file.name)}-${n}`;
    const question = h(
      "div.stack",
      h(
        "p",
        { role: "alert" },
        isOwn
          ? `${file.name} differs from the system named ${taken}. Plans that were made with that one keep their copy of it.`
          : `${file.name} is named ${taken}, as one of the service’s own systems is.`,
      ),
      h(
        "div.answers",
        isOwn && button("Replace it", answer(taken), { class: "primary" }),
        button(`Add as ${free}`, answer(free)),
        button("Cancel", answer(null)),
      ),
    );
    this.#question.append(question);
    question.querySelector("button").focus();
  }

  #stored(system) {
    this.#systems.set(system.name, system);
    this.#choose(system.name);
  }

  #remove() {
    const { name } = this.#current();
    if (!confirm(`Delete the system ${name}? Plans that were made with it keep working.`)) return;
    this.#activity.run("Deleting", async ({ signal }) => {
      await call("DELETE", pathOf(name), { signal }).catch((error) => {
        if (error.code !== "not_found") throw error;
      });
      this.#systems.delete(name);
      this.#choose(null);
    });
  }

  #choose(name) {
    // A refusal of float16 was about the system that was chosen then.
    remember({ system: name, relaxed: draft.relaxed || null });
    this.#draw();
    this.#select.focus({ preventScroll: true });
  }

  #chipsForModel() {
    return [...this.#systems.values()].filter(
      (each) => each.kind === "chip" && takes(each, this.#model),
    );
  }

  #current() {
    const all = [...this.#systems.values()];
    // A model from an earlier release does not say which format it has.
    const isInDoubt = (system) => system.format && this.#model && !this.#model.format;
    const usable = (system) =>
      system && !system.install && takes(system, this.#model) && !isInDoubt(system);
    const operators = all.filter(({ source }) => source === "operator");
    const chips = this.#chipsForModel();
    return (
      this.#systems.get(draft.system) ??
      [
        ...operators,
        this.#suggested,
        chips.find(({ name }) => name === draft.shown),
        ...chips,
      ].find(usable) ??
      all.find((system) => system.default)
    );
  }

  #draw() {
    const system = this.#current();
    remember({ shown: system.name });
    const grouped = Map.groupBy(this.#systems.values(), groupOf);
    const option = (each) =>
      h("option", { value: each.name, selected: each === system }, labelOf(each));
    fill(
      this.#select,
      GROUPS.map(
        (label, i) => grouped.has(i) && h("optgroup", { label }, grouped.get(i).map(option)),
      ),
    );
    this.#delete.hidden = system.source !== "uploaded";
    this.#relaxed.checked = draft.relaxed ?? system.needs_relaxed.length > 0;
    const mark = (name) => (system.simulated.includes(name) ? `${name} (simulated)` : name);
    fill(this.#about, `${system.description} Devices: ${listed(system.devices.map(mark))}.`);
    const asked = {
      system,
      model: this.#model,
      relaxed: this.#relaxed.checked,
      sizes: this.#sizes,
    };
    fill(
      this.#notices,
      notices(asked, this.#chipsForModel(), (name) => this.#choose(name)),
    );
  }
}

function pathOf(name) {
  return `systems/${encodeURIComponent(name)}`;
}

function groupOf({ kind, source }) {
  if (kind === "chip" && source !== "uploaded") return 0;
  return source !== "built-in" ? 1 : kind === "illustrative" ? 2 : 3;
}

/** A closed select does not show the group. */
function labelOf({ name, kind, format, install }) {
  const marks = [kind === "illustrative" && kind, FORMATS[format], install && "not installed"];
  return [name, ...marks].filter(Boolean).join(" · ");
}
