// The rule of formats/paragraphs.py, for segments that come one at a time. A test holds the two together.
import { oneLine } from "./labels.js";
import { isBetweenSentences } from "./sentence_ends.js";

// Pairs of seconds: once a paragraph has lasted the first, a pause of the second ends it.
const AFTER_SENTENCE = [[0, 1.5], [30, 0.5], [60, 0]];
const IN_SENTENCE = [[0, 10], [90, 0.5], [120, 0]];
const TALKING_ON_SECONDS = 1.5;

const CLOSES = /^[,.;:!?…%،؟।۔\p{Pe}\p{Pf}\p{Mn}\p{Mc}]/u;
export const UNSPACED = new RegExp(
  "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u303f\u3041-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f" +
    "\u{20000}-\u{3ffff}]",
  "u",
);

/** Whether `segment` joins its speaker's `paragraph`. That and the `newest` have a `start` and a `last` segment. */
export function goesOn(paragraph, segment, newest) {
  const { last } = paragraph;
  const [pause, lasted] = [Math.max(segment.start - last.end, 0), last.end - paragraph.start];
  const endsSentence = isBetweenSentences(oneLine(last.text), oneLine(segment.text), last.language);
  if (newest !== paragraph) {
    // Another channel has spoken. If it was over this sentence, the sentence stays whole.
    const overlaps = newest.start < last.end || newest.last.end > segment.start;
    if (endsSentence || !overlaps || pause >= TALKING_ON_SECONDS) return false;
  }
  return !(endsSentence ? AFTER_SENTENCE : IN_SENTENCE).some(([length, least]) => lasted >= length && pause >= least);
}

/** What goes between the texts of two segments: a space, or nothing. */
export function separator(before, after) {
  const edges = [...before].at(-1) + [...after][0];
  return oneLine(edges) !== edges || !(CLOSES.test(after) || UNSPACED.test(edges)) ? " " : "";
}
