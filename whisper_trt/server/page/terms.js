// The box for terms. This browser remembers what is typed in it, and a running talk follows it.
import { find } from "./panel.js";
import { unlessStorageIsOff } from "./storage.js";

const STORAGE_KEY = "whisper-trt.terms";
const TYPING_MS = 700;

export const chosenTerms = () => find("terms").value.trim();

/** Calls `onChange()` whenever typing has paused. */
export function watchTerms(onChange) {
  let timer;
  find("terms").value = unlessStorageIsOff(() => localStorage.getItem(STORAGE_KEY)) ?? "";
  find("terms").oninput = () => {
    const { value } = find("terms");
    unlessStorageIsOff(() => (value ? localStorage.setItem(STORAGE_KEY, value) : localStorage.removeItem(STORAGE_KEY)));
    clearTimeout(timer);
    timer = setTimeout(onChange, TYPING_MS);
  };
}
