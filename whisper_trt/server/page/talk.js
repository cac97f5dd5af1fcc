// Captions the microphone, from Start until the last words after Stop.
import { clearProblems, isAskingForKey, showProblem, stopAskingForKey, withdrawProblem } from "./alerts.js";
import { describeLoss, timeOfDay } from "./labels.js";
import { openMicrophone } from "./microphone.js";
import { checkOptions } from "./options.js";
import { showLevel, showState } from "./panel.js";
import { KeyNeeded, Problem } from "./problem.js";
import { endSharing, noteSharing, noteUnshared, wantSharing } from "./sharing.js";
import { Stream, pause } from "./stream.js";
import { chosenTerms } from "./terms.js";
import { Transcript } from "./transcript.js";

const LONGEST_BACKLOG_MINUTES = 20;
const SHORTEST_FINISH_MS = 1200; // Or a second press of Stop would find the button to be Start.

let runningStream = null;

/** A running talk takes the terms that are now in the box, from its next utterance. */
export function followTerms() {
  if (runningStream?.useTerms(chosenTerms())) withdrawProblem(followTerms);
}

/** Readers get the running talk from its next sentence, or else the whole of the next talk. */
export function shareTalk() {
  wantSharing(true);
  runningStream?.renew();
}

/** `stopped` resolves when the user has finished speaking, and `signal` gives up at once. Gives a closing status. */
export async function captionMicrophone(options, stopped, signal) {
  showState("waiting", "Connecting…");
  await checkOptions(options, signal); // A WebSocket's refusal would not say why.
  const transcript = Transcript.begin(...names(new Date()), options.task);
  const talk = { isStopping: false };
  const stream = new Stream(listenerFor(transcript, talk), chosenTerms());

  showState("waiting", "Waiting for the microphone…");
  const forced = Promise.withResolvers();
  const stopBecause = (title, message) => {
    showProblem(new Problem(title, message));
    forced.resolve();
  };
  const microphone = await openMicrophone({
    signal,
    onAudio(samples, level) {
      stream.send(samples);
      showLevel(level);
      if (stream.backlogSeconds > 60 * LONGEST_BACKLOG_MINUTES) {
        stopBecause("Recording has stopped", `The server is ${LONGEST_BACKLOG_MINUTES} minutes behind.`);
      }
    },
    onUnplugged: () => stopBecause("The microphone was disconnected", "What it heard until then is kept."),
  });
  let isWhole = false;
  try {
    runningStream = stream;
    followTerms(); // They may have changed while the browser asked for the microphone.
    showState("waiting", "Connecting…");
    const running = stream.run(options, microphone.sampleRate, signal);
    await Promise.race([running, stopped, forced.promise]);
    talk.isStopping = true;
    showState("finishing", "Finishing the last words…");
    await microphone.close();
    stream.end();
    await Promise.all([running, pause(SHORTEST_FINISH_MS)]);
    isWhole = true;
    endSharing();
  } finally {
    microphone.close();
    runningStream = null;
    withdrawProblem(talk);
    withdrawProblem(followTerms);
    transcript.end({ isWhole });
  }
  if (transcript.hasFailures) return "Finished, but some speech could not be transcribed";
  return transcript.isBlank ? "No speech was heard" : "Finished";
}

/** A card's title, and the stem of its downloads. */
function names(date) {
  const day = date.toLocaleDateString("sv"); // Swedish dates are written as 2030-01-31.
  const shown = date.toLocaleDateString("en", { month: "short", day: "numeric" });
  return [`Microphone, ${shown}, ${timeOfDay(date)}`, `captions-${day}-${timeOfDay(date).replaceAll(":", "")}`];
}

function listenerFor(transcript, talk) {
  let hasStarted = false;
  let outage = null;
  return {
    onReady(ready) {
      noteSharing(ready);
      if (!hasStarted && !talk.isStopping) clearProblems(); // Of attempts that nobody was there to see.
      hasStarted = true;
      outage = null;
      withdrawProblem(talk);
      stopAskingForKey();
      if (!talk.isStopping) showState("listening", "Listening");
      transcript.show();
    },
    onLost(problem, since) {
      // A key that is needed has a row of its own, which goes when one is accepted.
      if (problem instanceof KeyNeeded && !isAskingForKey()) showProblem(problem);
      const reason = problem instanceof KeyNeeded ? outage.first : sentenceFor(problem);
      if (reason === outage?.latest) return;
      outage = { since, first: reason, ...outage, latest: reason };
      const reasons = reason === outage.first ? reason : `${outage.first} Now: ${reason}`;
      const advice = "Keep this page open: it has the audio, and will catch up.";
      showProblem(new Problem(`Captions stopped at ${timeOfDay(outage.since)}`, `${reasons} ${advice}`), talk);
      if (!talk.isStopping) showState("reconnecting", "Still recording. Reconnecting…");
    },
    onCompleted: (segment) => transcript.add(segment),
    onPartial: (segment, steadyText) => transcript.setPartial(segment, steadyText),
    onLoss: (loss) => transcript.warn(describeLoss(loss), loss),
    onUnshared: noteUnshared,
    onWarning: (warning) => transcript.warn(warning),
    onTermsRefused: (reason) => showProblem(new Problem("The talk goes on with its earlier terms", reason), followTerms),
  };
}

function sentenceFor({ title, message }) {
  return message.startsWith(title) ? message : `${title}. ${message}`;
}
