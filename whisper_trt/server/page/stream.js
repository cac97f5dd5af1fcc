// A live stream that outlasts its connections. It keeps the audio whose text is not complete, and sends it again.
import { Connection } from "./connection.js";
import { Unavailable } from "./problem.js";
import { describeModels } from "./server.js";
import { shareRequest } from "./sharing.js";

const RETRY_MS = 1000;
const CAUGHT_UP_SECONDS = 0.5; // Two partials of the same words may end this far apart.
const RENEWAL = new Unavailable("The stream needs a new handshake");

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Stream {
  #listener;
  #backlog = [];
  #start = 0; // In samples from the first, as is the next.
  #end = 0;
  #sampleRate = Infinity;
  #connection = null; // While one is ready.
  #hasEnded = false;
  #voices = new Map(); // By number, what the server last said of each. A new connection gives them the same labels.
  #partialEnd = 0; // In seconds. It is 0 while none is shown.
  #talkStart; // The time in the shared talk of the recording's first sample.
  #wantedTerms;
  #agreedTerms; // A handshake has these, since one with terms that are refused would lose the talk.

  /** `listener` is as `listenerFor` makes it in talk.js. */
  constructor(listener, terms) {
    this.#listener = listener;
    this.#wantedTerms = this.#agreedTerms = terms;
  }

  get backlogSeconds() {
    return (this.#end - this.#start) / this.#sampleRate;
  }

  /**
   * Resolves once the last words have come after `end`. A first connection that fails is not tried again. Any later
   * one that is refused is, whatever the reason, since giving up would lose the audio that is waiting.
   */
  async run(options, sampleRate, signal) {
    this.#sampleRate = sampleRate;
    for (let wasEverReady = false; ; await pause(RETRY_MS)) {
      const [terms, offset] = [this.#agreedTerms, this.#start / sampleRate];
      const share = shareRequest();
      const talkTime = typeof share === "string" && wasEverReady ? Math.max(this.#talkStart + offset, 0) : undefined;
      const voices = [...this.#voices.values()];
      const connection = new Connection({ ...options, terms, sampleRate, offset, share, talkTime, voices });
      try {
        return await connection.run(this.#listenerFor(connection, offset), signal);
      } catch (problem) {
        const wasReady = Boolean(this.#connection);
        wasEverReady ||= wasReady;
        this.#connection = null;
        if (signal.aborted || !wasEverReady || (wasReady && !(problem instanceof Unavailable))) throw problem;
        if (problem === RENEWAL) continue;
        // A browser hides why a WebSocket was refused, and it may be for want of a new key.
        const cause = connection.wasOpened ? problem : await describeModels(signal).then(() => problem, (why) => why);
        signal.throwIfAborted();
        this.#listener.onLost(cause, connection.lastHeard);
      }
    }
  }

  send(samples) {
    this.#backlog.push(samples);
    this.#end += samples.length;
    this.#connection?.send(samples);
  }

  /** Whether that is a change. */
  useTerms(terms) {
    if (this.#hasEnded || terms === this.#wantedTerms) return false;
    this.#wantedTerms = terms;
    this.#connection?.configure(terms);
    return true;
  }

  /** Goes on over a new connection, since only a handshake can share a talk. */
  renew() {
    if (!this.#hasEnded) this.#connection?.drop(RENEWAL);
  }

  end() {
    this.#hasEnded = true;
    this.#connection?.end();
  }

  #listenerFor(connection, offset) {
    // A lost connection's partial may hold many sentences, so it stays while this one's have only their opening.
    let [inheritedEnd, done] = [this.#partialEnd, 0];
    return {
      ...this.#listener,
      onReady: (ready) => {
        this.#connection = connection;
        this.#talkStart = ready.talk_time - offset;
        if (this.#wantedTerms !== this.#agreedTerms) connection.configure(this.#wantedTerms);
        for (const samples of this.#backlog) connection.send(samples);
        if (this.#hasEnded) connection.end();
        this.#listener.onReady(ready);
      },
      onTermsAgreed: (terms) => (this.#agreedTerms = terms),
      onVoices: (voices) => voices.forEach((each) => this.#voices.set(each.voice, each)),
      onCompleted: (segment) => {
        inheritedEnd = 0;
        this.#listener.onCompleted(segment);
      },
      onPartial: (partial, steadyText) => {
        if (Math.max(partial?.end ?? 0, done) < inheritedEnd - CAUGHT_UP_SECONDS) return;
        [inheritedEnd, this.#partialEnd] = [0, partial?.end ?? 0];
        this.#listener.onPartial(partial, steadyText);
      },
      onDone: (seconds) => {
        done = seconds;
        this.#forgetBefore(Math.round(seconds * this.#sampleRate));
      },
    };
  }

  #forgetBefore(position) {
    while (this.#backlog.length && this.#start < position) {
      const [samples] = this.#backlog;
      const count = Math.min(position - this.#start, samples.length);
      if (count < samples.length) this.#backlog[0] = samples.subarray(count);
      else this.#backlog.shift();
      this.#start += count;
    }
  }
}
