// Keeps transcripts in this browser. Each has a key of its own, so that two tabs never overwrite each other's.
import { showProblem, withdrawProblem } from "./alerts.js";
import { NotStored, Problem } from "./problem.js";

const PREFIX = "whisper-trt.transcript.";
// Apart from the transcript, so that one tab can name its speakers while another is still writing it.
const NAMES_PREFIX = "whisper-trt.names.";
const FORMAT_VERSION = 1;
const SAVE_DELAY_MS = 300;

const unsaved = new Map(); // By key.
let timer = null;

/** Oldest first. A record that this release cannot read is left as it is. */
export function loadRecords() {
  storedIds(NAMES_PREFIX).forEach(dropOrphanedNames);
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

/** What storage had no room for is still this tab's. */
function load(key) {
  try {
    const value = unsaved.get(key) ?? JSON.parse(localStorage.getItem(key));
    return value?.version === FORMAT_VERSION ? value : null;
  } catch {
    return null;
  }
}

/** Calls `onChange(id)` when another tab saves or deletes a record, with null if it has cleared all of storage. */
export function watchRecords(onChange, onNames) {
  addEventListener("storage", ({ key }) => {
    saveLater(); // That tab may have made room.
    if (key === null || key.startsWith(PREFIX)) onChange(key?.slice(PREFIX.length) ?? null);
    else if (key.startsWith(NAMES_PREFIX)) onNames(key.slice(NAMES_PREFIX.length));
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

/** Whether every record is now stored. */
export function saveNow() {
  clearTimeout(timer);
  timer = null;
  // Names wait for their transcript, or another tab would take them for orphans.
  for (const [key, value] of [...unsaved].sort(([one], [other]) => other.startsWith(PREFIX) - one.startsWith(PREFIX))) {
    if (key.startsWith(NAMES_PREFIX) && unsaved.has(key.replace(NAMES_PREFIX, PREFIX))) continue;
    try {
      localStorage.setItem(key, JSON.stringify(value));
      unsaved.delete(key);
    } catch {
      const advice = "Its storage is full or turned off. Download the text before you leave, or delete older ones.";
      showProblem(new NotStored("This browser cannot keep the transcript", advice));
    }
  }
  if (!unsaved.size) withdrawProblem(NotStored);
  return !unsaved.size;
}

export function forget(id) {
  for (const prefix of [PREFIX, NAMES_PREFIX]) {
    unsaved.delete(prefix + id);
    if (storedIds(prefix).includes(id)) localStorage.removeItem(prefix + id);
  }
  if (!storedIds().length) withdrawProblem(loadRecords);
  saveLater(); // There may now be room.
}

/** A tab of a release that knew no names deletes a transcript without them. */
function dropOrphanedNames(id) {
  if (localStorage.getItem(PREFIX + id) === null) localStorage.removeItem(NAMES_PREFIX + id);
}

export function storedIds(prefix = PREFIX) {
  const keys = unlessStorageIsOff(() => Object.keys(localStorage)) ?? [];
  return keys.flatMap((key) => (key.startsWith(prefix) ? [key.slice(prefix.length)] : []));
}

export function unlessStorageIsOff(use) {
  try {
    return use();
  } catch {
    return null; // The first transcript that cannot be saved reports it.
  }
}
