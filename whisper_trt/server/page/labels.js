// How times, texts and languages are written for the reader.

const LANGUAGE_NAMES = new Intl.DisplayNames("en", { type: "language" });
const SMALLEST_SHARE = 0.2; // A greeting in another language does not name the recording.

/** As 1:05, or 1:01:05. */
export function shortClock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const twoDigits = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${twoDigits(minutes)}:${twoDigits(rest)}` : `${minutes}:${twoDigits(rest)}`;
}

/** A sentence in one of these may well begin with a Latin name, from which a browser would take its direction. */
export const isRightToLeft = (language) => /^(ar|fa|he|ps|sd|ur|yi)\b/.test(language);

export const timeOfDay = (date) => date.toTimeString().slice(0, 8);

export const oneLine = (text) => text.replace(/[\s\p{Cc}]+/gu, " ").trim();

/** Adds up each segment once, so that a long transcript costs no more for each new one. */
export class SpokenLanguages {
  #seconds = new Map();
  #counted = 0;

  /** The one that was spoken longest comes first. `segments` only grow from call to call. */
  of(segments, partial) {
    for (const segment of segments.slice(this.#counted)) count(this.#seconds, segment);
    this.#counted = segments.length;
    const seconds = new Map(this.#seconds);
    if (partial) count(seconds, partial);
    const ranked = [...seconds].sort(([, one], [, other]) => other - one);
    return ranked.filter(([, own]) => own >= SMALLEST_SHARE * ranked[0][1]).map(([code]) => LANGUAGE_NAMES.of(code));
  }
}

function count(seconds, { language, start, end }) {
  if (language) seconds.set(language, (seconds.get(language) ?? 0) + end - start);
}

/** The server's own sentence has its connection's times, which are not the talk's after a reconnection. */
export function describeLoss({ kind, start, end, reason }) {
  const stretch = `from ${start.toFixed(1)} s to ${end.toFixed(1)} s`;
  if (kind === "failed") return `The speech ${stretch} could not be transcribed. ${reason}`;
  if (kind === "speakers") return `Speakers may be wrong ${stretch}. ${reason}`;
  return `No words could be made out in ${kind === "doubtful" ? "what may be speech" : "speech"} ${stretch}.`;
}
