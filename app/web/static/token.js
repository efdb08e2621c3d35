// The bearer token: asked for when the service wants one, and kept for this tab alone.

import { h } from "./dom.js";

let token = null;
let asking = null;
let dismissedAt = -Infinity;
const NEEDED = "This service needs a token.";

try {
  token = sessionStorage.getItem("hetplanToken");
} catch {
  // Storage is denied; the token then lasts until the page is reloaded.
}

export function authorization() {
  // A header holds bytes, so a token goes as its UTF-8.
  return token
    ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` }
    : {};
}

/** Requests that are refused together share one dialog, even if it is closed before the last is. */
export async function askForToken(sentAt) {
  if (sentAt < dismissedAt) throw new Error(NEEDED);
  asking ??= ask().finally(() => (asking = null));
  return asking;
}

async function ask() {
  const field = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    autofocus: true,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    dialog.close("given");
  };
  const form = h(
    "form",
    { onsubmit },
    h("h2", "This service needs a token"),
    h("p.soft", "Ask whoever runs it. The token is kept until this tab closes."),
    token && h("p.problem", { role: "alert" }, "That token was refused."),
    h("label.field", "Token", field),
    h("button.primary", "Continue"),
  );
  const dialog = h("dialog.panel", { "aria-label": "Token" }, form);
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
  dialog.remove();
  if (dialog.returnValue !== "given") {
    dismissedAt = performance.now();
    throw new Error(NEEDED);
  }
  token = field.value.trim();
  try {
    sessionStorage.setItem("hetplanToken", token);
  } catch {
    // As above.
  }
}
