// The controls, and what they say of the work in hand.
import { KeyNeeded } from "./problem.js";

export const find = (id) => document.getElementById(id);

const BUTTON_LABELS = {
  idle: "Start listening",
  waiting: "Cancel",
  listening: "Stop",
  reconnecting: "Stop",
  finishing: "Stop",
};
const shownProblems = new WeakMap();

/** `state` is a key of `BUTTON_LABELS`, and `share` is from 0 to 1 where it is known. */
export function showState(state, status, share) {
  document.body.dataset.state = state;
  if (find("status").textContent !== status) find("status").textContent = status;
  find("main-button").textContent = BUTTON_LABELS[state];
  find("main-button").ariaDisabled = String(state === "finishing"); // `disabled` would drop the focus.
  find("give-up").hidden = state !== "finishing";
  if (share === undefined) find("progress").removeAttribute("value");
  else find("progress").value = share;
}

export function showLevel(level) {
  find("level").ariaValueNow = Math.round(100 * level);
  find("level").style.setProperty("--level", `${100 * level}%`);
}

export function showQueue(names, isPaused) {
  find("queue").hidden = !names.length;
  find("resume").hidden = !isPaused;
  find("waiting-files").textContent = `Waiting (${names.length}): ${names.join(", ")}`;
}

export function showModel({ id, languages, translates }) {
  const [automatic, chosen] = [find("language").options[0], find("language").value];
  const options = Object.entries(languages).map(([code, name]) => new Option(name, code, false, code === chosen));
  find("language").replaceChildren(automatic, ...options.sort((one, other) => one.text.localeCompare(other.text)));
  find("model").textContent = `Model: ${id}`;
  find("translation").hidden = !translates;
}

export function chosenOptions() {
  return {
    language: find("language").value || null,
    task: find("translate").checked && !find("translation").hidden ? "translate" : "transcribe",
    splitChannels: find("split").checked,
  };
}

/** Below those that are shown already, since each file of a queue may have its own. */
export function showProblem(problem) {
  const [row, title] = [document.createElement("p"), document.createElement("strong")];
  title.textContent = problem.title ?? "The page failed";
  row.append(title, problem.message);
  if (![...find("problem").children].some((other) => other.isEqualNode(row))) find("problem").append(row);
  shownProblems.set(problem, row);
  if (problem instanceof KeyNeeded) {
    find("key-form").hidden = false;
    find("key").focus();
    find("key").select();
  }
}

export function withdrawProblem(problem) {
  shownProblems.get(problem)?.remove();
}

export function clearProblems() {
  find("problem").replaceChildren();
}
