// The two things that the page does. Each resolves to its closing status, or rejects with a Problem.
import { openMicrophone } from "./microphone.js";
import { find, showLevel, showProblem, showState } from "./panel.js";
import { Problem } from "./problem.js";
import { checkAccess, transcribeFile } from "./server.js";
import { Stream } from "./stream.js";
import { Transcript } from "./transcript.js";

const NO_SPEECH = "No speech was heard";

/** `stopped` resolves when the user has finished speaking, and `signal` gives up at once. */
export async function captionMicrophone(language, { stopped, signal }) {
  showState("waiting", "Connecting…");
  await checkAccess(signal);
  const time = new Date().toTimeString().slice(0, 5);
  const transcript = new Transcript(`Microphone, ${time}`, `captions-${time.replace(":", "")}`);
  transcript.setLanguage(language);
  const stream = streamInto(transcript);

  showState("waiting", "Waiting for the microphone…");
  const unplugged = Promise.withResolvers();
  const microphone = await openMicrophone({
    signal,
    onAudio(samples, level) {
      stream.send(samples);
      showLevel(level);
    },
    onUnplugged() {
      showProblem(new Problem("The microphone was disconnected", "What it heard until then is kept."));
      unplugged.resolve();
    },
  });
  try {
    showState("waiting", "Connecting…");
    const running = stream.run({ language, sampleRate: microphone.sampleRate, signal });
    await Promise.race([running, stopped, unplugged.promise]);
    showState("waiting", "Finishing the last words…");
    await microphone.close();
    stream.end();
    await running;
    transcript.setPartial(null);
    return transcript.isEmpty ? NO_SPEECH : "Finished";
  } finally {
    microphone.close();
    if (transcript.isEmpty) transcript.remove();
  }
}

export async function transcribeUpload(file, language, { signal }) {
  showState("uploading", `Uploading ${file.name}…`);
  await checkReadable(file);
  await checkAccess(signal);
  const { segments, language: heard, warnings } = await transcribeFile(file, language, {
    signal,
    onProgress(share) {
      if (share < 1) find("progress").value = share;
      else showState("waiting", `Transcribing ${file.name}…`);
    },
  });
  if (warnings) showProblem(new Problem("Words may be missing", warnings.join(" ")));
  if (!segments.length) return `${NO_SPEECH} in ${file.name}`;
  const transcript = new Transcript(file.name, file.name.replace(/(?<=.)\.[^.]*$/, ""));
  transcript.setLanguage(heard);
  segments.forEach((segment) => transcript.add(segment));
  transcript.show();
  return `Finished ${file.name}`;
}

function streamInto(transcript) {
  return new Stream({
    onReady() {
      showState("listening", "Listening");
      transcript.show();
    },
    onLanguage: (language) => transcript.setLanguage(language),
    onCompleted: (segment) => transcript.add(segment),
    onPartial: (segment) => transcript.setPartial(segment),
    onWarning: showProblem,
  });
}

/** A folder can be dropped too, and uploading one fails as if the network had. */
async function checkReadable(file) {
  try {
    await (file.size ? file.slice(0, 1) : file).arrayBuffer();
  } catch {
    throw new Problem("This file cannot be read", `${file.name} is a folder, or has been moved.`);
  }
}
