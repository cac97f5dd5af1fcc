// Keeps transcripts in this browser. Each has a key of its own, so that two tabs never overwrite each other's.
import { showProblem } from "./panel.js";
import { Problem } from "./problem.js";

const PREFIX = "whisper-trt.transcript.";
const FORMAT_VERSION = 1;
const SAVE_DELAY_MS = 300;

const unsaved = new Map(); // By id.
let timer = null;

/** Oldest first. A record that this release cannot read is left as it is. */
export function loadRecords() {
  const records = storedKeys().map(read);
  const usable = records.filter((record) => record?.version === FORMAT_VERSION && Array.isArray(record.segments));
  if (usable.length < records.length) {
    showProblem(new Problem("Some kept transcripts cannot be shown", "They are damaged, or from a later release."));
  }
  return usable.sort((one, other) => one.created - other.created);
}

export function newRecord(title, stem) {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  const text = { segments: [], partial: null, warnings: [], duration: null, isWhole: false };
  return { version: FORMAT_VERSION, id, created: Date.now(), title, stem, ...text };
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

export function forget({ id }) {
  unsaved.delete(id);
  if (storedKeys().includes(PREFIX + id)) localStorage.removeItem(PREFIX + id);
}

export function forgetAll() {
  unsaved.clear();
  for (const key of storedKeys()) localStorage.removeItem(key);
}

function storedKeys() {
  try {
    return Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  } catch {
    return []; // Storage is turned off, which the first save reports.
  }
}

function read(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}
