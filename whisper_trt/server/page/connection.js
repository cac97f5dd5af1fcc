// One WebSocket in WhisperLive's protocol.
import { Unavailable, problemFor } from "./problem.js";
import { openSocket } from "./server.js";

const HEARTBEAT_SECONDS = 1;
const DEAD_MS = 5000;
const SERVICE_RESTART = 1012;

export class Connection {
  #socket;
  #settings;
  #listener;
  #outcome = Promise.withResolvers();
  #watchdog;
  #completedUntil = 0;
  #unansweredTerms = [];
  #isReady = false;
  #hasEnded = false;
  lastHeard = new Date();
  wasOpened = false;

  /** `offset` is the time in the recording of the first sample that this connection carries. */
  constructor(settings) {
    this.#settings = settings;
  }

  /** Resolves once the last words have come after `end`, and rejects if it stops in any other way. */
  async run(listener, signal) {
    signal.throwIfAborted();
    this.#listener = listener;
    const cancel = () => this.#outcome.reject(signal.reason);
    signal.addEventListener("abort", cancel);
    this.#socket = openSocket(Boolean(this.#settings.share));
    this.#socket.onopen = () => this.#shakeHands();
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = (event) => this.#closed(event);
    this.#noteLife();
    try {
      await this.#outcome.promise;
    } finally {
      signal.removeEventListener("abort", cancel);
      clearTimeout(this.#watchdog);
      this.#socket.onmessage = null;
      this.#socket.close();
    }
  }

  send(samples) {
    this.#transmit(samples);
  }

  configure(terms) {
    this.#unansweredTerms.push(terms);
    this.#transmit(JSON.stringify({ type: "configure", hotwords: terms }));
  }

  end() {
    this.#hasEnded = true;
    this.#transmit("END_OF_AUDIO");
  }

  /** Makes `run` reject with `reason`. */
  drop(reason) {
    this.#outcome.reject(reason);
  }

  #transmit(frame) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(frame);
  }

  #shakeHands() {
    this.wasOpened = true;
    const { model, language, task, terms, sampleRate, wholeSentences, speakers, maxSpeakers, voices } = this.#settings;
    const audio = { sample_rate: sampleRate, audio_format: "int16" };
    const text = { model, language, task, hotwords: terms || null, whole_sentences: wholeSentences };
    const labels = speakers && { enable_diarization: true, voices, ...(maxSpeakers && { max_speakers: maxSpeakers }) };
    const { share, talkTime } = this.#settings;
    const stream = { uid: "page", share, talk_time: talkTime, heartbeat_seconds: HEARTBEAT_SECONDS };
    this.#transmit(JSON.stringify({ ...stream, ...text, ...labels, ...audio }));
  }

  /** Any message is a sign of life: a server that is far behind takes no audio for as long as its engine needs. */
  #receive({ status, message, code, param, reason, segments, voices, loss, done_until: doneUntil, ...rest }) {
    this.#noteLife();
    if (message === "HEARTBEAT") this.#listener.onDone(this.#settings.offset + doneUntil);
    else if (loss) this.#listener.onLoss(this.#inTalkTime(loss));
    else if (voices) this.#listener.onVoices(voices);
    else if (code === "not_shared") this.#listener.onUnshared(message);
    else if (message === "CONFIGURED") this.#listener.onTermsAgreed(this.#unansweredTerms.shift());
    else if (status === "WARNING" && code && this.#unansweredTerms.length) {
      this.#unansweredTerms.shift();
      this.#listener.onTermsRefused(problemFor({ code, message, param }).message);
    } else if (status === "WARNING") this.#listener.onWarning(message);
    else if (code) {
      this.#outcome.reject(problemFor({ code, message: reason ?? message, param }, "The server stopped the stream"));
    } else if (segments) this.#update(segments);
    else if (message === "SERVER_READY") {
      this.#isReady = true;
      this.#listener.onReady(rest);
    }
  }

  /** The server counts from the start of this connection. */
  #inTalkTime(stretch) {
    const { offset } = this.#settings;
    return { ...stretch, start: offset + Number(stretch.start), end: offset + Number(stretch.end) };
  }

  #noteLife() {
    this.lastHeard = new Date();
    clearTimeout(this.#watchdog);
    const silent = new Unavailable("The server is not answering", "The network may be down.");
    this.#watchdog = setTimeout(() => this.#outcome.reject(silent), DEAD_MS);
  }

  #update(segments) {
    let [partial, steadyText] = [null, ""];
    for (const { start, end, text, language, speaker, completed, steady_text: steady = "" } of segments) {
      if (Number(start) < this.#completedUntil) continue; // Every update repeats the last few completed segments.
      const segment = this.#inTalkTime({ start, end, text, language });
      if (completed) {
        this.#completedUntil = Number(end);
        this.#listener.onCompleted({ ...segment, speaker });
        this.#listener.onDone(segment.end);
      } else {
        [partial, steadyText] = [segment, steady];
      }
    }
    this.#listener.onPartial(partial, steadyText);
  }

  #closed({ code, reason }) {
    const restart = { code: "shutting_down", message: "It may be restarting." };
    if (this.#hasEnded && code === 1000) this.#outcome.resolve();
    else if (code === SERVICE_RESTART) this.#outcome.reject(problemFor(restart));
    else if (this.#isReady) this.#outcome.reject(new Unavailable("The connection was lost", reason));
    else this.#outcome.reject(new Unavailable("The stream was refused", reason || "A proxy may not pass WebSockets."));
  }
}
