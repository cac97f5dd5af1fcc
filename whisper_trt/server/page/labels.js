// How times and languages are written for the reader.

const LANGUAGE_NAMES = new Intl.DisplayNames("en", { type: "language" });
const SMALLEST_SHARE = 0.2; // A greeting in another language does not name the recording.

/** As 1:05, or 1:01:05. */
export function shortClock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const twoDigits = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${twoDigits(minutes)}:${twoDigits(rest)}` : `${minutes}:${twoDigits(rest)}`;
}

export const timeOfDay = (date) => date.toTimeString().slice(0, 8);

/** The one that was spoken longest comes first. */
export function spokenLanguages(segments) {
  const seconds = new Map();
  for (const { language, start, end } of segments) {
    if (language) seconds.set(language, (seconds.get(language) ?? 0) + end - start);
  }
  const ranked = [...seconds].sort(([, one], [, other]) => other - one);
  return ranked.filter(([, own]) => own >= SMALLEST_SHARE * ranked[0][1]).map(([code]) => LANGUAGE_NAMES.of(code));
}
