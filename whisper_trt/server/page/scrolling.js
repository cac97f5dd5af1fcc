// Keeps the newest line in view, whatever happens to the window, unless the reader has scrolled back.

const NEAR_END_PIXELS = 24;

export function followEnd(lines) {
  let following = true;
  let before = "";
  const size = () => `${lines.clientWidth} ${lines.clientHeight} ${lines.scrollHeight}`;
  // A change of size scrolls it too, and that is not the reader's doing.
  lines.addEventListener("scroll", () => {
    const isAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < NEAR_END_PIXELS;
    if (isAtEnd || size() === before) following = isAtEnd;
  });
  const observer = new ResizeObserver(() => {
    if (following || document.documentElement.classList.contains("captions")) lines.scrollTop = lines.scrollHeight;
    before = size();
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
