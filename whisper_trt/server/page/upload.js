// Transcribes one file, with its lines arriving as they are done.
import { showProblem, withdrawProblem } from "./alerts.js";
import { shortClock, timeOfDay } from "./labels.js";
import { checkOptions } from "./options.js";
import { showState } from "./panel.js";
import { FileFailed, Problem, Unavailable, failsAnyFile, problemFor } from "./problem.js";
import { transcribeFile } from "./server.js";
import { Transcript } from "./transcript.js";

const QUIET_MS = 8000; // The server reports each second.
const DEAD_MS = 60_000;

/** Resolves to its closing status, or rejects with a Problem. Either way, the text that came is kept. */
export async function transcribeUpload(file, options, signal) {
  try {
    return await upload(file, options, signal);
  } catch (error) {
    throw failsAnyFile(error) || signal.aborted ? error : new FileFailed(file, error);
  }
}

async function upload(file, options, signal) {
  showState("waiting", `Uploading ${file.name}…`);
  await checkReadable(file);
  await checkOptions(options, signal);
  const transcript = Transcript.begin(file.name, file.name.replace(/(?<=.)\.[^.]*$/, ""), options.task);
  transcript.offerPlayer(file);
  const watchdog = new Watchdog();
  let ending;
  const onEvent = (event) => {
    watchdog.feed();
    if (event.type === "transcript.text.segment") transcript.add(event);
    else if (event.type === "transcript.progress") showProgress(file, event, options);
    else if (event.type === "transcript.text.done" || event.error) ending = event;
  };
  const onSent = (share) => {
    watchdog.feed();
    showState("waiting", `Uploading ${file.name}…`, share);
  };
  try {
    await transcribeFile(file, options, { signal: AbortSignal.any([signal, watchdog.signal]), onSent, onEvent });
    if (!ending) throw new Unavailable("The connection was lost", `${file.name} was not finished.`);
    if (ending.error) throw problemFor(ending.error, "This file cannot be transcribed");
  } finally {
    watchdog.stop();
    transcript.end({ ...ending, isWhole: Boolean(ending?.type) });
  }
  if (transcript.hasFailures) throw new Problem("Some speech could not be transcribed", "Its warnings say where.");
  if (!transcript.isEmpty) return `Finished ${file.name}`;
  if (ending.warnings?.length) return `${file.name} gave no text`;
  showProblem(new FileFailed(file, { title: "No speech was heard", message: `${file.name} gave no text.` }));
  return `No speech was heard in ${file.name}`;
}

/** `duration` is 0 while the server does not know it. */
function showProgress(file, { position, duration }, { speakers }) {
  const note = speakers ? ". The text comes at the end, with its speakers." : "";
  if (duration) {
    const done = `${Math.floor((100 * position) / duration)}% of ${shortClock(duration)}`;
    showState("waiting", `Transcribing ${file.name}: ${done}${note}`, position / duration);
  } else if (position) {
    showState("waiting", `Transcribing ${file.name}: ${shortClock(position)} done${note}`);
  } else {
    showState("waiting", `Waiting for the first text of ${file.name}…`);
  }
}

/** Says so when nothing has moved for a while, and at last gives up. */
class Watchdog {
  #aborting = new AbortController();
  #timers = [];
  signal = this.#aborting.signal;

  constructor() {
    this.feed();
  }

  feed() {
    this.stop();
    const since = `Nothing has come from it since ${timeOfDay(new Date())}.`;
    const notice = new Unavailable("The server is not answering", since);
    this.#timers = [
      setTimeout(() => showProblem(notice, Watchdog), QUIET_MS),
      setTimeout(() => this.#aborting.abort(notice), DEAD_MS),
    ];
  }

  stop() {
    this.#timers.forEach((timer) => clearTimeout(timer));
    withdrawProblem(Watchdog);
  }
}

/** A folder can be dropped too, and uploading one fails as if the network had. */
async function checkReadable(file) {
  try {
    await (file.size ? file.slice(0, 1) : file).arrayBuffer();
  } catch {
    throw new Problem("This file cannot be read", `${file.name} is a folder, or has been moved.`);
  }
}
