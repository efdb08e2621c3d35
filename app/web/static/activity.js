// Shows one piece of work at a time: its progress, a way to cancel it, and its error.

import { button, fill, h } from "./dom.js";
import { problem } from "./parts.js";

export class Activity {
  #leaving;
  #running = null;
  #key = null;
  #onChange;
  // What had the focus when the work began.
  #starter = null;

  /** Work is cancelled when `leaving` aborts. `onChange` follows `isBusy`. */
  constructor(leaving, onChange) {
    [this.#leaving, this.#onChange] = [leaving, onChange];
    this.element = h("div.activity");
    leaving.addEventListener("abort", () => this.cancel());
  }

  get isBusy() {
    return this.#running !== null;
  }

  cancel() {
    this.#running?.abort();
    this.#end(null);
  }

  #end(notice) {
    // Cancel and "Try again" go with the work, so they hand the focus back.
    const hadFocus = this.element.contains(document.activeElement);
    this.#running = null;
    fill(this.element, notice);
    this.#onChange?.();
    if (hadFocus) this.#starter?.focus({ preventScroll: true });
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
    [this.#key, this.#starter] = [key, document.activeElement];
    const { signal } = (this.#running = new AbortController());
    this.#onChange?.();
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
    this.#end(failure && problem(failure, retry));
    return !failure;
  }
}
