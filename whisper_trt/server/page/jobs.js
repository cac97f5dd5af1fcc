// Runs one job at a time: a talk, or the next file in the queue.
import { chosenOptions, clearProblems, showProblem, showQueue, showState } from "./panel.js";
import { Unavailable } from "./problem.js";
import { captionMicrophone } from "./talk.js";
import { transcribeUpload } from "./upload.js";

const queue = [];
let isPaused = false; // The server cannot take files now, so the rest would only fail too.
let current = null;

export const isBusy = () => Boolean(current);
export const hasWork = () => isBusy() || queue.length > 0;
export const stop = () => current?.stop();
export const cancel = () => current?.cancel();

export function listen(options = chosenOptions()) {
  clearProblems();
  run((stopped, signal) => captionMicrophone(options, stopped, signal));
}

export function addFiles(files) {
  queue.push(...[...files].map((file) => ({ file, options: chosenOptions() })));
  resume();
}

export function resume() {
  if (!current) clearProblems();
  isPaused = false;
  takeNext();
}

export function emptyQueue() {
  queue.length = 0;
  takeNext();
}

function takeNext() {
  if (!current && !isPaused && queue.length) run(upload.bind(null, queue.shift()));
  showQueue(queue.map(({ file }) => file.name), isPaused);
}

async function upload(entry, stopped, signal) {
  try {
    return await transcribeUpload(entry.file, entry.options, signal);
  } catch (error) {
    if (error instanceof Unavailable) {
      queue.unshift(entry);
      isPaused = true;
    }
    throw error;
  }
}

async function run(job) {
  const cancelling = new AbortController();
  const stopping = Promise.withResolvers();
  current = { cancel: () => cancelling.abort(), stop: stopping.resolve };
  try {
    showState("idle", await job(stopping.promise, cancelling.signal));
  } catch (error) {
    showState("idle", cancelling.signal.aborted ? "Cancelled" : "Stopped");
    if (!cancelling.signal.aborted) showProblem(error);
  }
  current = null;
  takeNext();
}
