// Keeps the newest line in view, whatever happens to the window, unless the reader has scrolled back.

const NEAR_END_PIXELS = 24;

export function followEnd(lines) {
  let following = true;
  let before = {};
  const measure = () => ({ size: `${lines.clientWidth} ${lines.clientHeight}`, top: lines.scrollTop });
  // A change of the window scrolls it too, and that is not the reader's doing. New text never scrolls it back.
  lines.addEventListener("scroll", () => {
    const { size, top } = measure();
    if (lines.scrollHeight - top - lines.clientHeight < NEAR_END_PIXELS) following = true;
    else if (size === before.size && top < before.top) following = false;
    before.top = top;
  });
  const observer = new ResizeObserver(() => {
    if (following || document.documentElement.classList.contains("captions")) lines.scrollTop = lines.scrollHeight;
    before = measure();
  });
  for (const each of [lines, ...lines.children]) observer.observe(each);
}

/** The newest card's text gets the room that is left on the first screen. */
export function fitNewest(list) {
  const fit = () => {
    const top = (list.querySelector(".lines")?.getBoundingClientRect().top ?? 0) + scrollY;
    list.style.setProperty("--room", `${innerHeight - top}px`);
  };
  addEventListener("resize", fit);
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(document.body);
}
