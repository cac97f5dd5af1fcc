// The page that a talk's link opens. Its choices are in its address, so that they outlast a reload.
import { follow } from "./feed.js";
import { element, find } from "./panel.js";
import { Reading } from "./reading.js";
import { followEnd } from "./scrolling.js";

const TALK = location.pathname.replace(/\/read\/?$/, "");
const SCALES = [0.8, 1, 1.25, 1.6, 2, 2.6]; // For sizes from 1.
const USUAL_SIZE = 2;
const CATCHING_UP_MS = 1000;
const STATES = {
  live: "Live",
  away: "The speaker is away. The text will go on when they are back.",
  ended: "The talk has ended.",
  withdrawn: "The speaker has withdrawn this talk.",
};
const UNKNOWN = "There is no talk at this link. It may be over, or its speaker may not be back yet.";

const choices = new URLSearchParams(location.search);
const lines = document.querySelector(".lines");
const log = lines.firstElementChild;

// A server that restarts has only what was said since, and its events' ids have a new epoch.
const entries = new Map(); // Finals and losses, by id, in the page's own time.
let epoch;
let offset = 0;
let latest = 0;
let reading;
let translated; // The ids of the translations that are shown.
let following;
let quiet;

function remember(name, value) {
  if (value) choices.set(name, value);
  else choices.delete(name);
  history.replaceState(null, "", `?${choices}`);
}

function showStatus(state, text) {
  document.body.dataset.state = state;
  if (find("status").textContent !== text) find("status").textContent = text;
}

const inPageTime = (event) => ({ ...event, start: offset + event.start, end: offset + event.end });

function addEntry(event, id) {
  if (entries.has(id)) return;
  // A restarted server begins with the loss of the earlier text, which this page has not lost.
  if (entries.size && event.message && event.start === 0 && id.endsWith("-1")) return;
  const own = id.replace(/\d+$/, "");
  if (epoch !== undefined && own !== epoch) {
    offset = Math.max(offset, latest - event.start); // Its times go back if the speaker did not say where it was.
    find("download-note").textContent = "The server was restarted, so only Text has the talk from its beginning.";
  }
  const entry = inPageTime(event);
  [epoch, latest] = [own, Math.max(latest, entry.end)];
  entries.set(id, entry);
  reading.add(entry);
  find("downloads").hidden = false;
}

function addTranslation(event, id) {
  if (!translated.has(id)) reading.addTranslation(inPageTime(event));
  translated.add(id);
}

function changeState({ state, languages }) {
  const isOver = state === "ended" || state === "withdrawn";
  showStatus(isOver ? "idle" : state, STATES[state]);
  offerLanguages(languages ?? []);
  lines.parentElement.classList.toggle("open", !isOver);
  if (state !== "live") reading.setPartial({ text: "", steady: 0 });
  if (state === "withdrawn") {
    entries.clear();
    reading = new Reading(lines, "");
    find("downloads").hidden = find("options").hidden = true;
  }
  return isOver;
}

/** Each in its own words, since its reader may know no other. */
function offerLanguages(codes) {
  const [list, chosen] = [find("language"), choices.get("language") ?? ""];
  const listed = [...list.options].map(({ value }) => value);
  const added = [...new Set([...codes, chosen])].filter((code) => !listed.includes(code));
  const options = added.map((code) => element("option", { value: code, lang: code, text: ownName(code) }));
  list.append(...options.sort((one, other) => one.text.localeCompare(other.text)));
  list.value = chosen;
  find("options").hidden = list.length < 2;
  find("original-choice").hidden = !chosen;
}

function ownName(code) {
  try {
    return new Intl.DisplayNames([code, "en"], { type: "language" }).of(code);
  } catch {
    return code; // From the address. The server says what is wrong with it.
  }
}

/** Shows what the page has, and follows the talk from its beginning, in the language that is chosen. */
function read() {
  const language = choices.get("language") ?? "";
  following?.abort();
  const own = (following = new AbortController());
  clearTimeout(quiet);
  log.ariaLive = "off"; // A screen reader says what is new, and not the whole talk so far.
  [reading, translated] = [new Reading(lines, language), new Set()];
  for (const entry of entries.values()) reading.add(entry);
  offerLanguages([]);
  let isOver = false;
  const listener = {
    onOpen: () => (quiet = setTimeout(() => (log.ariaLive = "polite"), CATCHING_UP_MS)),
    onEvent(name, event, id) {
      if (name === "final" || name === "loss") addEntry(event, id);
      else if (name === "partial") reading.setPartial(event);
      else if (name === "translation") addTranslation(event, id);
      else if (name === "state") isOver = changeState(event);
    },
    onLost(status, message) {
      if (isOver) {
        reading.settle();
        own.abort();
      } else if (status === 404) {
        showStatus("waiting", UNKNOWN);
      } else if (message || document.body.dataset.state !== "away") {
        // A server that has restarted says "away" and hangs up at every try, which is no news.
        showStatus("waiting", message ?? "The connection was lost. Reconnecting…");
      }
    },
  };
  follow(`${TALK}/events${language && `?${new URLSearchParams({ language })}`}`, listener, own.signal);
}

function resize(step) {
  const size = Math.min(Math.max((parseInt(choices.get("size")) || USUAL_SIZE) + step, 1), SCALES.length);
  if (step) remember("size", size);
  lines.style.setProperty("--scale", SCALES[size - 1]);
  find("smaller").ariaDisabled = String(size === 1);
  find("larger").ariaDisabled = String(size === SCALES.length);
}

/** Text is written here, so that it can be had when the server no longer has the talk. */
async function download(format) {
  const language = choices.get("language");
  let file = new Blob([reading.plainText]);
  if (format !== "txt") {
    const query = new URLSearchParams({ format, ...(language && { language }) });
    file = await fetch(`${TALK}?${query}`).then((response) => response.ok && response.blob()).catch(() => null);
  }
  if (!file) {
    find("download-note").textContent = "The server did not give that file. Text can be downloaded without it.";
    return;
  }
  const href = URL.createObjectURL(new Blob([file], { type: "application/octet-stream" }));
  element("a", { href, download: ["talk", language, format].filter(Boolean).join(".") }).click();
  URL.revokeObjectURL(href);
}

find("smaller").onclick = () => resize(-1);
find("larger").onclick = () => resize(1);
find("language").onchange = ({ target }) => {
  remember("language", target.value);
  read();
};
find("original").onchange = ({ target }) => {
  remember("original", target.checked && "on");
  lines.classList.toggle("with-original", target.checked);
};
for (const button of document.querySelectorAll("[data-format]")) button.onclick = () => download(button.dataset.format);

document.documentElement.classList.toggle("captions", choices.has("transparent"));
find("original").checked = lines.classList.toggle("with-original", choices.has("original"));
resize(0);
followEnd(lines);
read();
