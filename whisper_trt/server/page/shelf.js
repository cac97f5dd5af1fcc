// Keeps the cards the same as what this browser stores, which the page's other tabs change too.
import { loadRecord, loadRecords, storedIds, watchRecords } from "./storage.js";
import { watchWriters } from "./tabs.js";
import { Transcript } from "./transcript.js";

export function showStoredTranscripts() {
  for (const record of loadRecords()) new Transcript(record).show();
  watchRecords((id) => (id ? refresh(id) : refreshAll()), followNames, followCorrections);
  watchWriters(refresh);
  addEventListener("pageshow", ({ persisted }) => persisted && refreshAll()); // A page left behind gets no events.
}

function refreshAll() {
  new Set([...Transcript.shown.keys(), ...storedIds()]).forEach(refresh);
  for (const id of Transcript.shown.keys()) {
    followNames(id);
    followCorrections(id);
  }
}

function followNames(id) {
  Transcript.shown.get(id)?.followNames();
}

function followCorrections(id, index) {
  Transcript.shown.get(id)?.followCorrections(index);
}

function refresh(id) {
  const [shown, record] = [Transcript.shown.get(id), loadRecord(id)];
  if (shown) shown.follow(record);
  else if (record) new Transcript(record).show();
}
