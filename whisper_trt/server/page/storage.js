// Keeps transcripts in this browser. Each has a key of its own, so that two tabs never overwrite each other's.
import { showProblem } from "./alerts.js";
import { Problem } from "./problem.js";

const PREFIX = "whisper-trt.transcript.";
const FORMAT_VERSION = 1;
const SAVE_DELAY_MS = 300;

const unsaved = new Map(); // By id.
let timer = null;

/** Oldest first. A record that this release cannot read is left as it is. */
export function loadRecords() {
  const records = storedIds().map(loadRecord);
  const usable = records.filter(Boolean);
  if (usable.length < records.length) {
    showProblem(new Problem("Some kept transcripts cannot be shown", "They are damaged, or from a later release."));
  }
  return usable.sort((one, other) => one.created - other.created);
}

/** Null if it has been deleted, or cannot be read. One that storage had no room for is still this tab's. */
export function loadRecord(id) {
  try {
    const record = unsaved.get(id) ?? JSON.parse(localStorage.getItem(PREFIX + id));
    return record?.version === FORMAT_VERSION && Array.isArray(record.segments) ? record : null;
  } catch {
    return null;
  }
}

/** Calls `onChange(id)` when another tab saves or deletes a record, with null if it has cleared all of storage. */
export function watchRecords(onChange) {
  addEventListener("storage", ({ key }) => {
    if (key === null || key.startsWith(PREFIX)) onChange(key?.slice(PREFIX.length) ?? null);
  });
}

export function newRecord(title, stem, task) {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  const text = { segments: [], partial: null, warnings: [], duration: null, isWhole: false };
  return { version: FORMAT_VERSION, id, created: Date.now(), title, stem, task, ...text };
}

export function saveSoon(record) {
  unsaved.set(record.id, record);
  timer ??= setTimeout(saveNow, SAVE_DELAY_MS);
}

/** Whether every record is now stored. */
export function saveNow() {
  clearTimeout(timer);
  timer = null;
  for (const [id, record] of unsaved) {
    try {
      localStorage.setItem(PREFIX + id, JSON.stringify(record));
      unsaved.delete(id);
    } catch {
      const advice = "Its storage is full or turned off. Download the text before you leave, or delete older ones.";
      showProblem(new Problem("This browser cannot keep the transcript", advice));
    }
  }
  return !unsaved.size;
}

export function forget(id) {
  unsaved.delete(id);
  if (storedIds().includes(id)) localStorage.removeItem(PREFIX + id);
}

export function storedIds() {
  try {
    return Object.keys(localStorage).flatMap((key) => (key.startsWith(PREFIX) ? [key.slice(PREFIX.length)] : []));
  } catch {
    return []; // Storage is turned off, which the first save reports.
  }
}
