// Shows one piece of work at a time: its progress, a way to cancel it, and its error.

import { button, fill, h } from "./dom.js";
import { problem } from "./parts.js";

export class Activity {
  #leaving;
  #running = null;
  #key = null;

  /** Work is cancelled when `leaving` aborts. */
  constructor(leaving) {
    this.#leaving = leaving;
    this.element = h("div.activity");
    leaving.addEventListener("abort", () => this.cancel());
  }

  get isBusy() {
    return this.#running !== null;
  }

  cancel() {
    this.#running?.abort();
    this.#running = null;
    fill(this.element);
  }

  /**
   * Runs `work({ signal, onProgress })`, and gives whether it finished. `onProgress` takes a
   * share, or null while that is unknown, and perhaps another label.
   *
   * Work with the same `key` as what is running, as from a double click, is not started again.
   * Any other takes its place.
   */
  async run(label, work, { retry, cancellable = true, key = label } = {}) {
    if (this.#leaving.aborted || (this.isBusy && key === this.#key)) return false;
    this.cancel();
    this.#key = key;
    const { signal } = (this.#running = new AbortController());
    const [text, bar] = [
      h("span", { role: "status" }, `${label}…`),
      h("progress", { "aria-label": label }),
    ];
    const onProgress = (share, doing = label) => {
      if (share === null) bar.removeAttribute("value");
      else bar.value = share;
      if (text.textContent !== `${doing}…`) fill(text, `${doing}…`);
    };
    // It may appear under the second half of a double click.
    const cancel = (event) => event.detail < 2 && this.cancel();
    fill(
      this.element,
      h("div.working", text, bar, cancellable && button("Cancel", cancel, { class: "small" })),
    );
    let failure = null;
    try {
      await work({ signal, onProgress });
    } catch (error) {
      failure = error;
    }
    if (signal.aborted) return false;
    this.#running = null;
    fill(this.element, failure && problem(failure, retry));
    return !failure;
  }
}
