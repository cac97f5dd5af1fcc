// The options of a talk or a file, and the models that offer them.
import { showProblem, stopAskingForKey, withdrawProblem } from "./alerts.js";
import { find } from "./panel.js";
import { Unavailable } from "./problem.js";
import { describeModels, tellsSpeakersApart } from "./server.js";
import { chosenTerms } from "./terms.js";

let models = [];

/** Rejects if the server cannot be used. It may have been restarted with other models. */
export async function greetServer(signal) {
  const loaded = await describeModels(signal);
  stopAskingForKey();
  if (JSON.stringify(loaded) !== JSON.stringify(models)) showModels(loaded);
}

export function watchModel() {
  find("models").onchange = showAbilities;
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
    model: find("models").value || null,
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
export function choose({ model, language, task, terms, sentences }) {
  if (model !== undefined) select(find("models"), model);
  if (language !== undefined) select(find("language"), language);
  if (terms !== undefined) find("terms").value = terms;
  if (sentences !== undefined) find("sentences").checked = sentences === "on";
  if (task !== undefined) find("translate").checked = task === "translate";
  showAbilities();
}

function select(list, wanted) {
  if (![...list.options].some(({ value }) => value === wanted)) list.add(new Option(wanted, wanted));
  list.value = wanted;
}

/** Keeps the list's first option, and its choice. */
function refill(list, options) {
  const chosen = list.value;
  list.replaceChildren(list.options[0], ...options);
  select(list, chosen);
}

function showModels(loaded) {
  models = loaded;
  const [usual, ...added] = models;
  find("models").options[0].text = usual.id;
  refill(find("models"), added.map(({ id }) => new Option(id, id)));
  find("model-choice").hidden = !added.length;
  find("model").textContent = `${added.length ? "Models" : "Model"}: ${models.map(({ id }) => id).join(", ")}`;
  showAbilities();
}

/** What the default model cannot do, the server gives to another that can. */
function showAbilities() {
  const named = models.slice(1).find(({ id }) => id === find("models").value);
  const able = named ? [named] : models;
  const languages = Object.entries(Object.assign({}, ...able.map(({ languages }) => languages)));
  const options = languages.map(([code, name]) => new Option(name, code));
  refill(find("language"), options.sort((one, other) => one.text.localeCompare(other.text)));
  find("translation").hidden = !able.some(({ translates }) => translates) && !find("translate").checked;
}
