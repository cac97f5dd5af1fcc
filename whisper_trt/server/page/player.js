// Plays a card's file, from any word, and shows the word that is being said.
import { shortClock } from "./labels.js";
import { rangeOf } from "./offsets.js";
import { placeWords } from "./words.js";

const SAME_LENGTH_SECONDS = 2; // Decoders disagree a little.
const LINGER_SECONDS = 0.3; // Or the highlight would blink between words.

// A highlight changes no element, so it leaves the caret and an input method alone.
const spoken = new (globalThis.Highlight ?? Set)(); // Firefox before 140 lights no word, but the page must still load.
CSS.highlights?.set("spoken", spoken);

export class Player {
  #card;
  #audio;
  #box;
  #lines;
  #corrections;
  #ranges = []; // Of the words that are being said. Two channels may each have one.
  #words = [];
  #isInView = true; // Whether the last of them was. If not, the reader has scrolled away.
  #frame;

  constructor(card, lines, corrections, expectedDuration) {
    [this.#card, this.#lines, this.#corrections] = [card, lines, corrections];
    const [audio, picker] = [card.querySelector("audio"), card.querySelector(".player input")];
    [this.#audio, this.#box] = [audio, card.querySelector(".lines")];
    card.querySelector(".player button").onclick = () => picker.click();
    picker.onchange = () => {
      this.open(picker.files[0]);
      picker.value = "";
      audio.onloadedmetadata = () => this.#checkLength(expectedDuration());
    };
    audio.onerror = () => this.#say("This browser cannot play the file. It can play a copy as WAV or MP3.", false);
    audio.onplay = audio.onseeking = () => {
      for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
      [this.#words, this.#isInView] = [[], true];
      this.#follow();
    };
    this.#box.addEventListener("scroll", () => this.#ranges.length && (this.#isInView = this.#distanceToView() === 0));
    this.#box.addEventListener("click", (event) => this.#playFromClick(event));
  }

  get isPlaying() {
    return !this.#audio.paused;
  }

  /** The browser reads the file where it lies, and keeps no copy. */
  open(file) {
    this.close();
    this.#audio.src = URL.createObjectURL(file);
    this.#say("", true);
  }

  close() {
    this.pause();
    this.#highlight([]);
    URL.revokeObjectURL(this.#audio.src);
  }

  pause() {
    this.#audio.pause();
  }

  /** From the word at `offset` in the segment's text. */
  playFrom(segment, offset) {
    if (this.#audio.hidden) return;
    const words = this.#wordsOf(segment);
    this.#audio.currentTime = (words.findLast(({ from }) => from <= offset) ?? words[0] ?? segment).start;
    this.#audio.play().catch(() => {}); // It was paused at once, or `onerror` says why not.
  }

  #playFromClick({ target, clientX, clientY }) {
    const segment = this.#lines.segmentOf(target);
    if (!segment || !getSelection().isCollapsed) return;
    const span = this.#lines.spanOf(segment);
    const distance = ({ left, right, top, bottom }) =>
      Math.hypot(Math.max(left - clientX, clientX - right, 0), Math.max(top - clientY, clientY - bottom, 0));
    const words = this.#wordsOf(segment);
    const distances = words.map(({ from, to }) => Math.min(...[...rangeOf(span, from, to).getClientRects()].map(distance)));
    this.playFrom(segment, words[distances.indexOf(Math.min(...distances))]?.from ?? 0);
  }

  #wordsOf(segment) {
    const span = this.#lines.spanOf(segment);
    return span ? placeWords(segment, span.textContent) : [];
  }

  #checkLength(expected) {
    const { duration } = this.#audio;
    if (!expected || !Number.isFinite(duration) || Math.abs(duration - expected) <= SAME_LENGTH_SECONDS) return;
    this.#say(`This file lasts ${shortClock(duration)}, but the transcript's lasted ${shortClock(expected)}.`, true);
  }

  #say(note, canPlay) {
    this.#card.querySelector(".player p").textContent = note;
    this.#card.classList.toggle("playable", canPlay);
    this.#audio.hidden = !canPlay;
  }

  #follow() {
    cancelAnimationFrame(this.#frame);
    if (this.isPlaying) this.#frame = requestAnimationFrame(() => this.#follow());
    const time = this.#audio.currentTime + 0.001; // A seek may land a hair before its word.
    const latest = new Map(); // By channel.
    for (const segment of this.#corrections.segments) {
      if (segment.start > time || time >= segment.end + LINGER_SECONDS) continue;
      const word = this.#wordsOf(segment).findLast(({ start }) => start <= time);
      if (word) latest.set(segment.channel, { word, span: this.#lines.spanOf(segment) });
    }
    const said = [...latest.values()];
    const isShown = ({ word }, at) => word === this.#words[at] && !this.#ranges[at].collapsed;
    if (said.length !== this.#words.length || !said.every(isShown) || !said.length) this.#highlight(said);
  }

  #highlight(said) {
    for (const range of this.#ranges) spoken.delete(range);
    this.#words = said.map(({ word }) => word);
    this.#ranges = said.map(({ word, span }) => rangeOf(span, word.from, word.to));
    for (const range of this.#ranges) spoken.add(range);
    if (!said.length) return;
    if (this.#isInView) this.#box.scrollTop += this.#distanceToView();
    else this.#isInView = this.#distanceToView() === 0;
  }

  /** How far the text must scroll for the word to be seen, with what follows it. The page itself is never moved. */
  #distanceToView() {
    const [word, box] = [this.#ranges.at(-1).getBoundingClientRect(), this.#box.getBoundingClientRect()];
    const isOnScreen = Math.min(box.bottom, innerHeight) - Math.max(box.top, 0) > 2 * word.height;
    const [top, bottom] = isOnScreen ? [Math.max(box.top, 0), Math.min(box.bottom, innerHeight)] : [box.top, box.bottom];
    return word.top >= top && word.bottom <= bottom ? 0 : word.top - top - (bottom - top) / 4;
  }
}
