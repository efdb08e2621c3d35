// The page's own addresses: `#/` and `#/plans/ID?since=ID`.

/** `since` is an earlier plan to show the difference from. */
export function planAddress(id, since) {
  return `#/plans/${id}${since ? `?since=${since}` : ""}`;
}

/** Gives null for the start page. Ids go into paths, so they keep to what ids and names can hold. */
export function currentPlan() {
  const match = location.hash.match(/^#\/plans\/(\w[\w.-]*)(?:\?since=(\w[\w.-]*))?$/);
  return match && { id: match[1], since: match[2] };
}
