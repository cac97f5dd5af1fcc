// The box that says what went wrong, and the form that asks for a key.
import { keepingFocus } from "./focus.js";
import { find } from "./panel.js";
import { FileFailed, KeyNeeded, NotStored, OptionUnavailable, TimesNotStored } from "./problem.js";

const STANDING = [KeyNeeded, NotStored, TimesNotStored]; // A new attempt does not cure these.
const OWN_TOPICS = [...STANDING, OptionUnavailable];

const rows = new Map(); // By topic.

/** It replaces an earlier problem on the same `topic`, and otherwise goes below those that are shown. */
export function showProblem(problem, topic = problem.title + problem.message) {
  topic = OWN_TOPICS.find((Kind) => problem instanceof Kind) ?? topic;
  const [row, title] = [document.createElement("p"), document.createElement("strong")];
  title.textContent = problem.title ?? "The page failed";
  row.append(title, problem.message);
  row.classList.toggle("lasting", problem instanceof FileFailed);
  if (rows.get(topic)?.isEqualNode(row)) return;
  withdrawProblem(topic);
  rows.set(topic, row);
  find("problem").append(row);
  find("problem").scrollTop = row.offsetTop;
  if (problem instanceof KeyNeeded && !isAskingForKey()) askForKey();
}

export function withdrawProblem(topic) {
  keepingFocus(() => rows.get(topic)?.remove());
  rows.delete(topic);
}

/** For a new attempt. The row of a file that failed stays, since nothing else may say that it is missing. */
export function clearProblems() {
  for (const [topic, row] of rows) if (!row.matches(".lasting") && !STANDING.includes(topic)) withdrawProblem(topic);
}

export function dismissProblems() {
  for (const topic of rows.keys()) withdrawProblem(topic);
}

export const isAskingForKey = () => !find("key-form").hidden;

export function askForKey() {
  find("key-form").hidden = false;
  find("key").focus();
  find("key").select();
}

export function stopAskingForKey() {
  withdrawProblem(KeyNeeded);
  keepingFocus(() => (find("key-form").hidden = true));
}
