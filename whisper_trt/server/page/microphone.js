import { Problem, Unavailable } from "./problem.js";

const REFUSALS = {
  NotAllowedError: ["The microphone is blocked", "Allow it for this site in the browser's settings, then start again."],
  NotFoundError: ["No microphone was found", "Connect one and start again, or choose a file."],
  NotReadableError: ["The microphone cannot be opened", "Another program may be using it."],
};

/**
 * Calls `onAudio(samples, level)` ten times a second, with 16-bit mono samples at `sampleRate` and a level from 0 to 1,
 * and `onUnplugged` if the device goes away. `close` resolves once the last samples have been handed over.
 */
export async function openMicrophone({ onAudio, onUnplugged, signal }) {
  if (!isSecureContext) {
    throw new Problem(
      "The microphone needs a secure page",
      "Browsers offer it only over HTTPS or on localhost. Files can still be transcribed here.",
    );
  }
  // The server resamples, because Firefox cannot feed a microphone to a context of another rate.
  const context = new AudioContext();
  let stream;
  try {
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url)); // First, or words would be missed.
    stream = await askForMicrophone(signal);
  } catch (error) {
    context.close();
    throw error;
  }
  const capture = new AudioWorkletNode(context, "capture", {
    numberOfOutputs: 0,
    channelCount: 1,
    channelCountMode: "explicit",
  });
  const drained = Promise.withResolvers();
  capture.port.onmessage = ({ data }) => (data ? onAudio(data, levelOf(data)) : drained.resolve());
  context.createMediaStreamSource(stream).connect(capture);
  stream.getAudioTracks()[0].onended = onUnplugged;
  context.resume(); // Safari lets it run only once the microphone is open.

  const released = drained.promise.then(() => {
    turnOff(stream);
    return context.close();
  });
  return {
    sampleRate: context.sampleRate,
    close() {
      capture.port.postMessage("drain");
      return released;
    },
  };
}

/** The browser's question cannot be withdrawn, so a microphone that is granted too late is turned off again. */
function askForMicrophone(signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    signal.addEventListener("abort", () => reject(signal.reason));
    // Whisper copes with noise better than with what the filters made for calls leave of speech.
    navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: false, noiseSuppression: false } }).then(
      (stream) => (signal.aborted ? turnOff(stream) : resolve(stream)),
      ({ name, message }) => {
        const Kind = name === "NotAllowedError" ? Problem : Unavailable; // A device may yet be plugged in, or freed.
        reject(new Kind(...(REFUSALS[name] ?? ["The microphone cannot be opened", message])));
      },
    );
  });
}

function turnOff(stream) {
  stream.getTracks().forEach((track) => track.stop());
}

/** 0 at 60 dB below full scale, and 1 at full scale. */
function levelOf(samples) {
  const power = samples.reduce((sum, sample) => sum + (sample / 32768) ** 2, 0) / samples.length;
  return Math.max(0, 1 + (10 * Math.log10(power)) / 60);
}
