// Keeps the keyboard's place on the page.

/** Runs `change`. If that hides or removes the control that has the focus, the main button gets it. */
export function keepingFocus(change) {
  const focused = document.activeElement;
  const isByKeyboard = focused.matches(":focus-visible");
  change();
  if (!focused.checkVisibility()) document.getElementById("main-button").focus({ preventScroll: !isByKeyboard });
}

/** `cover` sticks to the top of the window, where it would hide a control that the page scrolls to. */
export function keepFocusClearOf(cover) {
  new ResizeObserver(() => {
    document.documentElement.style.setProperty("--covered", `${cover.offsetHeight}px`);
    const focused = document.querySelector(":focus-visible");
    if (!focused || cover.contains(focused)) return;
    const [own, covering] = [focused, cover].map((each) => each.getBoundingClientRect());
    if (own.top < covering.bottom && own.bottom > covering.top) focused.scrollIntoView({ block: "start" });
  }).observe(cover);
}
