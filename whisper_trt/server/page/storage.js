// Keeps transcripts in this browser. Each has a key of its own, so that two tabs never overwrite each other's.
import { showProblem, withdrawProblem } from "./alerts.js";
import { NotStored, Problem, TimesNotStored } from "./problem.js";

const PREFIX = "whisper-trt.transcript.";
// The rest are apart from the transcript, so that one tab can change them while another is still writing it.
const NAMES_PREFIX = "whisper-trt.names.";
const CORRECTION_PREFIX = "whisper-trt.correction."; // One for each segment, so that two tabs can correct at once.
const TIMES_PREFIX = "whisper-trt.words.";
const PREFIXES = [PREFIX, NAMES_PREFIX, CORRECTION_PREFIX, TIMES_PREFIX]; // In the order of their claims to room.
const FORMAT_VERSION = 1;
const SAVE_DELAY_MS = 300;

const unsaved = new Map(); // By key.
let timer = null;
let reportedUntimed = ""; // Once dismissed, it does not come back at every key.

const prefixOf = (key) => PREFIXES.find((prefix) => key.startsWith(prefix));
const idOf = (key) => key.split(".")[2];
const indexOf = (key) => Number(key.split(".")[3]);
const storedKeys = () => (unlessStorageIsOff(() => Object.keys(localStorage)) ?? []).filter(prefixOf);
const allKeys = () => [...new Set([...storedKeys(), ...unsaved.keys()])];

/** Oldest first. A record that this release cannot read is left as it is. */
export function loadRecords() {
  // A tab of an earlier release deletes only the keys that it knows.
  for (const key of storedKeys().filter(isOrphan)) localStorage.removeItem(key);
  const records = storedIds().map(loadRecord);
  const usable = records.filter(Boolean);
  if (usable.length < records.length) {
    const reason = "They are damaged, or from a later release.";
    showProblem(new Problem("Some kept transcripts cannot be shown", reason), loadRecords);
  }
  return usable.sort((one, other) => one.created - other.created);
}

/** Null if it has been deleted, or cannot be read. */
export function loadRecord(id) {
  const record = load(PREFIX + id);
  return Array.isArray(record?.segments) ? record : null;
}

/** By the speaker's label. */
export function loadNames(id) {
  return load(NAMES_PREFIX + id)?.names ?? {};
}

/** For each segment, as `packWords` gives them. */
export function loadWordTimes(id) {
  const times = load(TIMES_PREFIX + id)?.segments;
  return Array.isArray(times) && times.every(Array.isArray) ? times : [];
}

export function correctedIndexes(id) {
  return allKeys().flatMap((key) => (key.startsWith(`${CORRECTION_PREFIX}${id}.`) ? [indexOf(key)] : []));
}

/** The parts that replace a segment, or null. */
export function loadCorrection(id, index) {
  const key = `${CORRECTION_PREFIX}${id}.${index}`;
  const parts = load(key)?.parts;
  if (Array.isArray(parts) && parts.length && parts.every((part) => typeof part?.text === "string")) return parts;
  if (unlessStorageIsOff(() => localStorage.getItem(key))) {
    showProblem(new Problem("Some corrections cannot be shown", "They are damaged, or from a later release."));
  }
  return null;
}

/** What storage had no room for is still this tab's. */
function load(key) {
  try {
    const value = unsaved.get(key) ?? JSON.parse(localStorage.getItem(key));
    return value?.version === FORMAT_VERSION ? value : null;
  } catch {
    return null;
  }
}

/**
 * Calls `onChange(id)` when another tab saves or deletes a record, with null if it has cleared all of storage.
 * `onCorrection(id, index)` gets no index for a change of word times.
 */
export function watchRecords(onChange, onNames, onCorrection) {
  addEventListener("storage", ({ key }) => {
    const prefix = key && prefixOf(key);
    if (prefix !== TIMES_PREFIX) saveLater(); // That tab may have made room. Times it moves only for want of room.
    if (key === null || prefix === PREFIX) onChange(key && idOf(key));
    else if (prefix === NAMES_PREFIX) onNames(idOf(key));
    else if (prefix === CORRECTION_PREFIX) onCorrection(idOf(key), indexOf(key));
    else if (prefix === TIMES_PREFIX) onCorrection(idOf(key));
  });
}

export function newRecord(title, stem, task) {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  const text = { segments: [], partial: null, warnings: [], losses: [], duration: null, isWhole: false };
  return { version: FORMAT_VERSION, id, created: Date.now(), title, stem, task, ...text };
}

export function saveSoon(record) {
  unsaved.set(PREFIX + record.id, record);
  saveLater();
}

function saveLater() {
  timer ??= setTimeout(saveNow, SAVE_DELAY_MS);
}

export function saveNames(id, names) {
  unsaved.set(NAMES_PREFIX + id, { version: FORMAT_VERSION, names });
  saveNow();
}

export function saveWordTimes(id, segments) {
  unsaved.set(TIMES_PREFIX + id, { version: FORMAT_VERSION, segments });
  saveLater();
}

/** `parts` is null for a segment that is again as it was heard. */
export function saveCorrection(id, index, parts) {
  const key = `${CORRECTION_PREFIX}${id}.${index}`;
  if (parts) unsaved.set(key, { version: FORMAT_VERSION, parts });
  else remove(key);
  saveNow();
}

/** Whether all is now stored, but perhaps for word times. */
export function saveNow() {
  clearTimeout(timer);
  timer = null;
  for (const prefix of PREFIXES) {
    for (const [key, value] of [...unsaved].filter(([key]) => key.startsWith(prefix))) {
      // The rest wait for their transcript, or another tab would take them for orphans.
      if (prefix !== PREFIX && unsaved.has(PREFIX + idOf(key))) continue;
      const text = JSON.stringify(value);
      if (isOrphan(key) || write(key, text) || (prefix !== TIMES_PREFIX && writeOverTimes(key, text))) unsaved.delete(key);
    }
  }
  return reportUnsaved();
}

function write(key, text) {
  try {
    localStorage.setItem(key, text);
    return true;
  } catch {
    return false;
  }
}

/** Text matters more than word times, of which the oldest go first. They stay if their room would not be enough. */
function writeOverTimes(key, text) {
  const times = storedIds(TIMES_PREFIX).map((id) => [TIMES_PREFIX + id, loadRecord(id)?.created ?? 0]);
  const taken = new Map();
  for (const [own] of times.sort(([, one], [, other]) => one - other)) {
    taken.set(own, { stored: localStorage.getItem(own), value: load(own) });
    localStorage.removeItem(own);
    if (!write(key, text)) continue;
    for (const [each, { value }] of taken) if (value) unsaved.set(each, value); // Until there is room again.
    return true;
  }
  for (const [own, { stored }] of taken) write(own, stored);
  return false;
}

function reportUnsaved() {
  const keys = [...unsaved.keys()];
  const isTextStored = keys.every((key) => key.startsWith(TIMES_PREFIX));
  if (isTextStored) {
    withdrawProblem(NotStored);
  } else {
    const advice = "Its storage is full or turned off. Download the text before you leave, or delete older ones.";
    showProblem(new NotStored("This browser cannot keep the transcript", advice));
  }
  const untimed = isTextStored ? keys.join() : "";
  if (!untimed) withdrawProblem(TimesNotStored);
  else if (untimed !== reportedUntimed) showProblem(timesNotStored(keys.map(idOf)));
  reportedUntimed = untimed;
  return isTextStored;
}

function timesNotStored(ids) {
  const titles = ids.map((id) => `“${loadRecord(id)?.title}”`).join(", ");
  const advice = "Download its subtitles or JSON before you leave, or delete older transcripts.";
  return new TimesNotStored("Storage is full", `The text of ${titles} is kept, but not its word times. ${advice}`);
}

export function forget(id) {
  for (const key of allKeys()) if (key === PREFIX + id || idOf(key) === id) remove(key);
  if (!storedIds().length) withdrawProblem(loadRecords);
  saveLater(); // There may now be room.
}

function remove(key) {
  unsaved.delete(key);
  unlessStorageIsOff(() => localStorage.removeItem(key));
}

function isOrphan(key) {
  return !key.startsWith(PREFIX) && unlessStorageIsOff(() => localStorage.getItem(PREFIX + idOf(key))) === null;
}

export function storedIds(prefix = PREFIX) {
  return storedKeys().flatMap((key) => (key.startsWith(prefix) ? [key.slice(prefix.length)] : []));
}

export function unlessStorageIsOff(use) {
  try {
    return use();
  } catch {
    return null; // The first transcript that cannot be saved reports it.
  }
}
