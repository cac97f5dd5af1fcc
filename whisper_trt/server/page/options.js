// The options of a talk or a file, and the model that offers them.
import { stopAskingForKey } from "./alerts.js";
import { find } from "./panel.js";
import { describeModel } from "./server.js";
import { chosenTerms } from "./terms.js";

let shownModel;

/** Rejects if the server cannot be used. It may have been restarted with another model. */
export async function greetServer(signal) {
  const model = await describeModel(signal);
  stopAskingForKey();
  if (JSON.stringify(model) !== JSON.stringify(shownModel)) showModel(model);
}

export function chosenOptions() {
  return {
    language: find("language").value || null,
    task: find("translate").checked ? "translate" : "transcribe",
    splitChannels: find("split").checked,
    terms: chosenTerms(),
  };
}

/** What the model does not offer is shown and sent all the same, so that the server takes it or says why not. */
export function choose({ language, task, terms }) {
  const list = find("language");
  if (language !== undefined) {
    if (![...list.options].some(({ value }) => value === language)) list.add(new Option(language, language));
    list.value = language;
  }
  if (terms !== undefined) find("terms").value = terms;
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
