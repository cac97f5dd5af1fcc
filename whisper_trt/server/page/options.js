// The options of a talk or a file, and the model that offers them.
import { showProblem, stopAskingForKey, withdrawProblem } from "./alerts.js";
import { find } from "./panel.js";
import { Unavailable } from "./problem.js";
import { describeModel, tellsSpeakersApart } from "./server.js";
import { chosenTerms } from "./terms.js";

let shownModel;

/** Rejects if the server cannot be used. It may have been restarted with another model. */
export async function greetServer(signal) {
  const model = await describeModel(signal);
  stopAskingForKey();
  if (JSON.stringify(model) !== JSON.stringify(shownModel)) showModel(model);
}

/** Rejects if speakers are wanted and cannot be had, before any audio is sent. Files then wait in their queue. */
export async function checkSpeakers({ speakers }, signal) {
  if (!speakers) return;
  if (!find("max-speakers").validity.valid) {
    throw new Unavailable("The most speakers must be a whole number from 1 to 64", "Leave it empty for any number.");
  }
  if (await tellsSpeakersApart(signal)) return;
  const advice = "Start it with “whisper-trt serve --speakers”, or untick the option.";
  throw new Unavailable("This server cannot tell speakers apart", advice);
}

export function watchSpeakers() {
  let shown;
  find("speakers").onchange = async () => {
    find("speaker-limit").hidden = !find("speakers").checked;
    const problem = await checkSpeakers(chosenOptions()).catch((why) => why);
    if (shown) withdrawProblem(shown.title + shown.message);
    shown = find("speakers").checked && problem;
    if (shown) showProblem(shown);
  };
}

export function chosenOptions() {
  const speakers = find("speakers").checked;
  return {
    language: find("language").value || null,
    task: find("translate").checked ? "translate" : "transcribe",
    splitChannels: find("split").checked,
    wholeSentences: find("sentences").checked,
    speakers,
    maxSpeakers: (speakers && find("max-speakers").valueAsNumber) || null,
    terms: chosenTerms(),
  };
}

/** What the model does not offer is shown and sent all the same, so that the server takes it or says why not. */
export function choose({ language, task, terms, sentences }) {
  const list = find("language");
  if (language !== undefined) {
    if (![...list.options].some(({ value }) => value === language)) list.add(new Option(language, language));
    list.value = language;
  }
  if (terms !== undefined) find("terms").value = terms;
  if (sentences !== undefined) find("sentences").checked = sentences === "on";
  if (task !== undefined) find("translate").checked = task === "translate";
  find("translation").hidden = !shownModel?.translates && !find("translate").checked;
}

function showModel(model) {
  shownModel = model;
  const [automatic, language] = [find("language").options[0], find("language").value];
  const options = Object.entries(model.languages).map(([code, name]) => new Option(name, code));
  find("language").replaceChildren(automatic, ...options.sort((one, other) => one.text.localeCompare(other.text)));
  find("model").textContent = `Model: ${model.id}`;
  choose({ language });
}
