// Runs one job at a time: a talk, or the next file in the queue.
import { clearProblems, showProblem } from "./alerts.js";
import { chosenOptions } from "./options.js";
import { showQueue, showState } from "./panel.js";
import { FileFailed, KeyNeeded, Unavailable, failsAnyFile } from "./problem.js";
import { wantSharing } from "./sharing.js";
import { unlessStorageIsOff } from "./storage.js";
import { captionMicrophone } from "./talk.js";
import { transcribeUpload } from "./upload.js";

const RETRY_MS = 3000;
const UNDONE_KEY = "whisper-trt.undone-files"; // In sessionStorage, which is this tab's own and outlasts a reload.

const queue = [];
let isPaused = false; // The server or an option is at fault, so the rest would only fail too.
let current = null;
let isUnattended = false;
let talkFailure = null; // Why the last job ended, if it was a talk that was not meant to.
let nextTalk;

export const hasWork = () => Boolean(current) || queue.length > 0;
export const stop = () => current?.stop();
export const cancel = () => current?.cancel();

export function listen() {
  clearTimeout(nextTalk); // Or it would start beside this one.
  clearProblems();
  run(talk);
}

/** While it is on, a talk starts whenever no job is running, since nobody may be there to press a button. */
export function keepListening(isOn) {
  isUnattended = isOn;
  if (isOn) talkFailure = null;
  takeNext();
}

/** A talk cannot change these options, so it makes way for the next. */
export function stopOutdatedTalk() {
  const [running, chosen] = [current?.options, chosenOptions()];
  const fixed = ["model", "language", "task", "wholeSentences"];
  if (running && fixed.some((name) => running[name] !== chosen[name])) stop();
}

export function addFiles(files) {
  queue.push(...files);
  resume();
}

export function resume() {
  if (!current) clearProblems();
  isPaused = false;
  takeNext();
}

/** Goes on with whatever was refused for want of a key. */
export function resumeWithKey() {
  if (!current && talkFailure instanceof KeyNeeded) listen();
  resume();
}

export function emptyQueue() {
  queue.length = 0;
  takeNext();
}

/** A browser gives a page no way to open its files again after a reload, and a phone may reload it unasked. */
export function reportDroppedFiles() {
  const names = unlessStorageIsOff(() => sessionStorage.getItem(UNDONE_KEY));
  const why = { title: "The page was closed before these files were done", message: "Choose them again." };
  if (names) showProblem(new FileFailed({ name: names }, why));
}

function takeNext() {
  if (!current && !isPaused && queue.length) run(upload);
  showQueue(queue.map(({ name }) => name), isPaused);
  const undone = [current?.file ?? [], queue].flat().map(({ name }) => name);
  unlessStorageIsOff(() => sessionStorage.setItem(UNDONE_KEY, undone.join(", ")));
  clearTimeout(nextTalk);
  if (current || !isUnattended) return;
  if (!talkFailure) run(talk);
  else if (talkFailure instanceof Unavailable) nextTalk = setTimeout(run, RETRY_MS, talk);
}

async function talk(stopped, signal) {
  current.options = chosenOptions();
  try {
    return await captionMicrophone(current.options, stopped, signal);
  } catch (error) {
    talkFailure = error;
    throw error;
  } finally {
    wantSharing(false); // Or a Share that came to nothing would share some later talk.
  }
}

async function upload(stopped, signal) {
  const file = (current.file = queue.shift());
  try {
    return await transcribeUpload(file, chosenOptions(), signal);
  } catch (error) {
    if (failsAnyFile(error)) {
      queue.unshift(file);
      isPaused = true;
    }
    throw error;
  }
}

async function run(job) {
  const cancelling = new AbortController();
  const stopping = Promise.withResolvers();
  current = { cancel: () => cancelling.abort(), stop: stopping.resolve };
  talkFailure = null;
  try {
    showState("idle", await job(stopping.promise, cancelling.signal));
  } catch (error) {
    showState("idle", cancelling.signal.aborted ? "Cancelled" : "Stopped");
    if (!cancelling.signal.aborted) showProblem(error, job === talk ? talk : undefined);
  }
  current = null;
  takeNext();
}
