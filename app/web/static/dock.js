// Keeps the page clear of what is docked at the window's foot: the tray, and the details' sheet.

/** The styles make room by `--tray` and `--docked`, so that everything scrolls into sight above. */
export function makeRoomFor(sheet, tray, signal) {
  const { style } = document.documentElement;
  const heightOf = (part) => (isDocked(part) ? part.offsetHeight : 0);
  let docked = 0;
  const reveal = () => {
    const focused = document.activeElement;
    if (focused.matches("body, main")) return;
    if ([sheet, tray].some((part) => isDocked(part) && part.contains(focused))) return;
    focused.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  const measure = () => {
    style.setProperty("--tray", `${heightOf(tray)}px`);
    const before = docked;
    docked = heightOf(tray) + heightOf(sheet);
    style.setProperty("--docked", `${docked}px`);
    if (docked > before || (docked < before && sheet.contains(document.activeElement))) reveal();
  };
  // In the next frame, since the sheet's own height follows the tray's.
  const sizes = new ResizeObserver(() => requestAnimationFrame(() => signal?.aborted || measure()));
  for (const part of [sheet, tray].filter(Boolean)) sizes.observe(part);
  // A browser leaves what is half hidden where it is. A click must not move what it lands on.
  const onFocus = ({ target }) => docked && target.matches(":focus-visible") && reveal();
  document.addEventListener("focusin", onFocus, { signal });
  signal?.addEventListener("abort", () => {
    sizes.disconnect();
    for (const name of ["--tray", "--docked"]) style.removeProperty(name);
  });
}

export function isDocked(element) {
  return Boolean(element) && getComputedStyle(element).position === "fixed";
}
