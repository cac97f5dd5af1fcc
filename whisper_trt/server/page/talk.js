// Captions the microphone, from Start until the last words after Stop.
import { timeOfDay } from "./labels.js";
import { openMicrophone } from "./microphone.js";
import { showLevel, showProblem, showState, withdrawProblem } from "./panel.js";
import { Problem } from "./problem.js";
import { describeModel } from "./server.js";
import { Stream, pause } from "./stream.js";
import { Transcript } from "./transcript.js";

const LONGEST_BACKLOG_MINUTES = 20;
const SHORTEST_FINISH_MS = 1200; // Or a second press of Stop would find the button to be Start.

/** `stopped` resolves when the user has finished speaking, and `signal` gives up at once. Gives a closing status. */
export async function captionMicrophone(options, stopped, signal) {
  showState("waiting", "Connecting…");
  await describeModel(signal);
  const transcript = Transcript.begin(...names(new Date()));
  const talk = { isStopping: false };
  const stream = new Stream(listenerFor(transcript, talk));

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
    showState("waiting", "Connecting…");
    const running = stream.run(options, microphone.sampleRate, signal);
    await Promise.race([running, stopped, forced.promise]);
    talk.isStopping = true;
    showState("finishing", "Finishing the last words…");
    await microphone.close();
    stream.end();
    await Promise.all([running, pause(SHORTEST_FINISH_MS)]);
    isWhole = true;
  } finally {
    microphone.close();
    withdrawProblem(talk.outage);
    transcript.end({ isWhole });
  }
  return transcript.isEmpty ? "No speech was heard" : "Finished";
}

/** A card's title, and the stem of its downloads. */
function names(date) {
  const day = date.toLocaleDateString("sv"); // Swedish dates are written as 2030-01-31.
  const shown = date.toLocaleDateString("en", { month: "short", day: "numeric" });
  return [`Microphone, ${shown}, ${timeOfDay(date)}`, `captions-${day}-${timeOfDay(date).replaceAll(":", "")}`];
}

function listenerFor(transcript, talk) {
  return {
    onReady() {
      withdrawProblem(talk.outage);
      talk.outage = null;
      if (!talk.isStopping) showState("listening", "Listening");
      transcript.show();
    },
    onLost({ title, message }, since) {
      if (talk.outage) return;
      const advice = "Keep this page open: it has the audio, and will catch up when the server is back.";
      talk.outage = new Problem(`Captions stopped at ${timeOfDay(since)}`, `${title}. ${message} ${advice}`);
      showProblem(talk.outage);
      if (!talk.isStopping) showState("reconnecting", "Still recording. Reconnecting…");
    },
    onCompleted: (segment) => transcript.add(segment),
    onPartial: (segment) => transcript.setPartial(segment),
    onWarning: (warning) => transcript.warn(warning),
  };
}
