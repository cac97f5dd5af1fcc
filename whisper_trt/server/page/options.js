// The options of a talk or a file, and the models that offer them.
import { showProblem, stopAskingForKey, withdrawProblem } from "./alerts.js";
import { find } from "./panel.js";
import { OptionUnavailable } from "./problem.js";
import { describeModels, describeServer, hasModel } from "./server.js";
import { chosenTerms } from "./terms.js";

let models = [];
let reviewing;

/** Rejects if the server cannot be used. It may have been restarted with other models. */
export async function greetServer(signal) {
  const loaded = await describeModels(signal);
  stopAskingForKey();
  withdrawProblem(greetServer);
  describeServer(signal).then(({ talks }) => (find("share").hidden = !talks), () => {}); // It is asked at every job.
  if (JSON.stringify(loaded) !== JSON.stringify(models)) showModels(loaded);
}

/** Rejects if the server or the options cannot be used, before any audio is sent. Files then wait in their queue. */
export async function checkOptions({ model, speakers }, signal) {
  await greetServer(signal);
  const loaded = models.map(({ id }) => id);
  if (model && !loaded.includes(model) && !(await hasModel(model, signal))) {
    throw new OptionUnavailable(`This server has no model “${model}”`, `It has ${loaded.join(", ")}.`);
  }
  if (speakers && !find("max-speakers").validity.valid) {
    throw new OptionUnavailable("“At most” must be a whole number from 1 to 64", "Leave it empty for any number.");
  }
  if (speakers && !(await describeServer(signal)).speakers) {
    const advice = "Untick the option, or have the server started with “whisper-trt serve --speakers”.";
    throw new OptionUnavailable("This server cannot tell speakers apart", advice);
  }
  withdrawProblem(OptionUnavailable);
}

/** Says at once what would stop the next job. */
export async function reviewOptions() {
  reviewing?.abort();
  const { signal } = (reviewing = new AbortController());
  await checkOptions(chosenOptions(), signal).catch((problem) => signal.aborted || showProblem(problem, greetServer));
}

export function watchOptions() {
  find("models").onchange = find("speakers").onchange = find("max-speakers").onchange = () => {
    find("speaker-limit").hidden = !find("speakers").checked;
    showAbilities();
    reviewOptions();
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
  find("model").textContent = `${added.length ? "Models" : "Model"}: ${models.map(({ id }) => id).join(", ")}`;
  showAbilities();
}

/** What the default model cannot do, the server gives to another that can. */
function showAbilities() {
  find("model-choice").hidden = find("models").length < 2;
  const named = models.slice(1).find(({ id }) => id === find("models").value);
  const able = named ? [named] : models;
  const languages = Object.entries(Object.assign({}, ...able.map(({ languages }) => languages)));
  const options = languages.map(([code, name]) => new Option(name, code));
  refill(find("language"), options.sort((one, other) => one.text.localeCompare(other.text)));
  find("translation").hidden = !able.some(({ translates }) => translates) && !find("translate").checked;
}
