// A transcript's segments as the reader has corrected them, and the steps that can be undone.
// What was heard is never changed. A correction is the parts, one or more, that take the place of one segment.
import { oneLine } from "./labels.js";
import { correctedIndexes, loadCorrection, loadWordTimes, saveCorrection, saveWordTimes } from "./storage.js";
import { packWords, unpackWords } from "./words.js";

const storable = (parts) => parts.map(({ start, end, text, speaker }) => ({ start, end, text, speaker }));
const isSame = (one, other) => JSON.stringify(storable(one)) === JSON.stringify(storable(other));

export class Corrections {
  /** In order, each with its `words` if it has any, and the `index` of the segment that it was heard as. */
  segments = [];

  #id;
  #heard = [];
  #times; // Packed. It is by index, as are the next two.
  #stored;
  #parts = [];
  #done = [];
  #undone = [];

  constructor(id) {
    this.#id = id;
    this.#times = loadWordTimes(id);
    this.#stored = new Map(correctedIndexes(id).map((index) => [index, loadCorrection(id, index)]));
  }

  get canUndo() {
    return this.#done.length > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  get lacksTimes() {
    return this.#times.length < this.#heard.length;
  }

  /** The speakers' labels, as heard or as corrected. */
  get labels() {
    return new Set([...this.#heard, ...this.segments].flatMap(({ speaker }) => speaker || []));
  }

  heardAs({ index }) {
    return this.#heard[index];
  }

  partsOf({ index }) {
    return this.#parts[index];
  }

  isCorrected({ index }) {
    return Boolean(this.#stored.get(index));
  }

  /** Of the segment that is next to be heard. */
  addTimes(segment) {
    this.#times.push(packWords(segment));
    saveWordTimes(this.#id, this.#times);
  }

  /** A record's segments only grow. */
  follow(heard) {
    this.#heard = heard;
    while (this.#parts.length < heard.length) this.segments.push(...this.#build(this.#parts.length));
  }

  /** Takes on what other tabs have stored, of one segment or of all. */
  reload(index) {
    if (index === undefined) this.#reloadTimes();
    const indexes = index === undefined ? new Set([...this.#stored.keys(), ...correctedIndexes(this.#id)]) : [index];
    for (const each of indexes) {
      const parts = loadCorrection(this.#id, each);
      if (isSame(parts ?? [], this.#stored.get(each) ?? [])) continue;
      this.#stored.set(each, parts);
      if (this.#parts[each]) this.#build(each);
      // Undoing this tab's steps would now wipe out the other's.
      this.#done = this.#done.filter((step) => step.index !== each);
      this.#undone = this.#undone.filter((step) => step.index !== each);
    }
    this.segments = this.#parts.flat();
  }

  /** The segment stays the same object, so that its element and the caret stay. If it `goesOn`, it is no new step. */
  retype(segment, typed, goesOn) {
    const { index } = segment;
    const text = /^\s*/.exec(segment.text)[0] + oneLine(typed.toWellFormed());
    if (oneLine(text) === oneLine(segment.text)) return;
    if (!goesOn || this.#done.at(-1)?.index !== index) this.#beginStep(segment);
    segment.text = text;
    this.#store(index, storable(this.#parts[index]));
  }

  /** Gives the last of the `parts`, as a segment. */
  replace(segment, parts) {
    const [own, at] = [this.partsOf(segment), this.partsOf(segment).indexOf(segment)];
    this.#beginStep(segment);
    return this.#put(segment.index, own.toSpliced(at, 1, ...parts))[at + parts.length - 1];
  }

  /** Gives the segment as it was heard. */
  restore(segment) {
    this.#beginStep(segment);
    return this.#put(segment.index, [this.heardAs(segment)])[0];
  }

  /** This and `redo` give the segment that changed, if there was a step to take. */
  undo() {
    return this.#step(this.#done, this.#undone);
  }

  redo() {
    return this.#step(this.#undone, this.#done);
  }

  #step(from, to) {
    if (!from.length) return null;
    const step = from.pop();
    to.push({ ...step, parts: storable(this.partsOf(step)) });
    const parts = this.#put(step.index, step.parts);
    return parts[step.at] ?? parts.at(-1);
  }

  #beginStep(segment) {
    const own = this.partsOf(segment);
    this.#done.push({ index: segment.index, at: own.indexOf(segment), parts: storable(own) });
    this.#undone = [];
  }

  #put(index, parts) {
    this.#store(index, storable(parts));
    this.#build(index);
    this.segments = this.#parts.flat();
    return this.#parts[index];
  }

  #store(index, parts) {
    this.#stored.set(index, isSame(parts, [this.#heard[index]]) ? null : parts);
    saveCorrection(this.#id, index, this.#stored.get(index));
  }

  /** Times that storage has given up are still good here. */
  #reloadTimes() {
    for (const packed of loadWordTimes(this.#id).slice(this.#times.length)) {
      const index = this.#times.push(packed) - 1;
      if (this.#parts[index]) this.#build(index);
    }
  }

  #build(index) {
    const heard = this.#heard[index];
    const [parts, words] = [this.#stored.get(index) ?? storable([heard]), unpackWords(heard, this.#times[index] ?? [])];
    const partOf = (word) => Math.max(parts.findLastIndex(({ start }) => start <= word.start), 0);
    return (this.#parts[index] = parts.map((part, at) => {
      const own = words.filter((word) => partOf(word) === at);
      return { ...heard, ...part, index, words: own.length ? own : undefined };
    }));
  }
}
