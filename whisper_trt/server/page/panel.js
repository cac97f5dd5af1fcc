// The controls, and what they say of the work in hand.
import { keepingFocus } from "./focus.js";

export const find = (id) => document.getElementById(id);
export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

const BUTTON_LABELS = {
  idle: "Start listening",
  waiting: "Cancel",
  listening: "Stop",
  reconnecting: "Stop",
  finishing: "Stop",
};

/** `state` is a key of `BUTTON_LABELS`, and `share` is from 0 to 1 where it is known. */
export function showState(state, status, share) {
  keepingFocus(() => {
    document.body.dataset.state = state;
    find("give-up").hidden = state !== "finishing";
  });
  if (find("status").textContent !== status) find("status").textContent = status;
  find("main-button").textContent = BUTTON_LABELS[state];
  find("main-button").ariaDisabled = String(state === "finishing"); // `disabled` would drop the focus.
  if (share === undefined) find("progress").removeAttribute("value");
  else find("progress").value = share;
}

export function showLevel(level) {
  find("level").ariaValueNow = Math.round(100 * level);
  find("level").style.setProperty("--level", `${100 * level}%`);
}

export function showQueue(names, isPaused) {
  keepingFocus(() => {
    find("queue").hidden = !names.length;
    find("resume").hidden = !isPaused;
  });
  find("waiting-files").textContent = `Waiting (${names.length}): ${names.join(", ")}`;
}
