// What the form holds. It outlasts a look at a plan, and a reload, for as long as the tab is open.

const KEY = "hetplanDraft";

function stored() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY));
  } catch {
    // Storage is denied; the draft then lasts until the page is reloaded.
    return null;
  }
}

export const draft = stored() ?? {};

export function remember(changes) {
  Object.assign(draft, changes);
  try {
    sessionStorage.setItem(KEY, JSON.stringify(draft));
  } catch {
    // As above.
  }
}

/** Has an input, a select or a textarea start from the draft, and keep it up to date. */
export function kept(key, field) {
  if (draft[key] !== undefined) field.value = draft[key];
  field.addEventListener("input", () => remember({ [key]: field.value }));
  return field;
}
