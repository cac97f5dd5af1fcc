// A segment's words: how their times are stored, and where each is in a text that may have been corrected.
import { oneLine } from "./labels.js";
import { UNSPACED } from "./paragraphs.js";

const DOUBTFUL_BELOW = 0.5; // The model thought it likelier to be wrong than right.
const PROBABILITY_STEPS = 10_000; // As many as the server gives.
const WORD = new RegExp(`${UNSPACED.source}\\p{M}*|(?:(?!${UNSPACED.source})\\S)+`, "gu");

const placed = new WeakMap(); // By segment.

/** Four whole numbers a word, which take a fifth of the room of its JSON. A segment's words join to its text. */
export function packWords({ start, words }) {
  let latest = Math.round(1000 * start);
  return words.flatMap(({ word, start, end, probability }) => {
    const [from, to] = [Math.round(1000 * start), Math.round(1000 * end)];
    const numbers = [word.length, from - latest, to - from, Math.round(PROBABILITY_STEPS * probability)];
    latest = to;
    return numbers;
  });
}

export function unpackWords({ start, text }, numbers) {
  const words = [];
  for (let at = 0, offset = 0, latest = Math.round(1000 * start); at < numbers.length; at += 4) {
    const [length, pause, duration, probability] = numbers.slice(at, at + 4);
    const [word, from] = [text.slice(offset, (offset += length)), latest + pause];
    latest = from + duration;
    words.push({ word, start: from / 1000, end: latest / 1000, probability: probability / PROBABILITY_STEPS });
  }
  return words;
}

/**
 * The words of `text`, which is the segment's as it is shown. Each has its offsets, `from` and `to`, and its `start`
 * and `end`. These only steer the player: the server times a download's corrected words by itself.
 */
export function placeWords(segment, text) {
  if (placed.get(segment)?.text !== text) placed.set(segment, { text, words: place(segment, text) });
  return placed.get(segment).words;
}

function place(segment, text) {
  const heard = (segment.words ?? []).filter(({ word }) => oneLine(word));
  const isAsHeard = oneLine(heard.map(({ word }) => word).join("")) === text;
  const words = [];
  let before = { index: -1, to: 0 };
  for (const kept of [...(isAsHeard ? inOrder : stillThere)(heard, text), { index: heard.length, from: text.length }]) {
    const [own, replaced] = [heard[kept.index], heard.slice(before.index + 1, kept.index)];
    const start = replaced[0]?.start ?? heard[before.index]?.end ?? segment.start;
    const end = replaced.at(-1)?.end ?? own?.start ?? segment.end;
    const typed = text.slice(before.to, kept.from);
    const timeAt = (offset) => Math.round(1000 * (start + ((end - start) * offset) / typed.length)) / 1000;
    for (const { 0: { length }, index } of typed.trim() ? typed.matchAll(WORD) : []) {
      const from = before.to + index;
      words.push({ from, to: from + length, start: timeAt(index), end: timeAt(index + length) });
    }
    const { from, to } = (before = kept);
    if (own) words.push({ from, to, start: own.start, end: own.end, isDoubtful: own.probability < DOUBTFUL_BELOW });
  }
  return words;
}

function inOrder(heard, text) {
  let to = 0;
  return heard.map(({ word }, index) => {
    const from = text.indexOf(oneLine(word), to);
    return { index, from, to: (to = from + oneLine(word).length) };
  });
}

/** The longest common subsequence. `chains[n]` is the last link of the n words that end soonest in `text`. */
function stillThere(heard, text) {
  const edges = new Set([...text.matchAll(WORD)].flatMap(({ 0: { length }, index }) => [index, index + length]));
  const chains = [{ to: 0 }];
  for (const [index, { word }] of heard.entries()) {
    const [bare, places] = [oneLine(word), []];
    for (let from = -1; (from = text.indexOf(bare, from + 1)) >= 0; ) {
      if (edges.has(from) && edges.has(from + bare.length)) places.push(from);
    }
    for (const [count, previous] of [...chains.entries()].reverse()) {
      const from = places.find((each) => each >= previous.to);
      const to = from + bare.length;
      if (to < (chains[count + 1]?.to ?? Infinity)) chains[count + 1] = { index, from, to, previous };
    }
  }
  const kept = [];
  for (let link = chains.at(-1); link.previous; link = link.previous) kept.unshift(link);
  return kept;
}
