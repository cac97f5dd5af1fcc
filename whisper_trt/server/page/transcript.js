import { shortClock, spokenLanguages } from "./labels.js";
import { find, showProblem } from "./panel.js";
import { Problem, Unavailable } from "./problem.js";
import { followEnd } from "./scrolling.js";
import { writeSubtitles } from "./server.js";
import { forget, newRecord, saveNow, saveSoon } from "./storage.js";

/** The card for one recording or file. Each gets its own, so that starting another never costs a result. */
export class Transcript {
  #card = find("transcript").content.firstElementChild.cloneNode(true);
  #record;
  #isOpen;

  /** Downloads are named `stem`, with the format's extension. */
  static begin(title, stem) {
    return new Transcript(newRecord(title, stem), true);
  }

  constructor(record, isOpen = false) {
    this.#record = record;
    this.#isOpen = isOpen;
    this.#find("h2").textContent = this.#find("h2").title = this.#card.ariaLabel = record.title;
    for (const segment of record.segments) this.#find(".finished").append(line(segment));
    this.#find(".copy").onclick = ({ target }) => this.#copy(target);
    this.#find(".delete").onclick = () => this.#delete();
    for (const button of this.#card.querySelectorAll("[data-format]")) {
      button.onclick = () => this.#download(button.dataset.format).catch(showProblem);
    }
    if (isOpen) followEnd(this.#find(".lines"));
    this.#render();
  }

  get isEmpty() {
    return !this.#allSegments.length;
  }

  show() {
    if (!this.#card.isConnected) find("transcripts").prepend(this.#card);
  }

  add({ start, end, text, language, channel, speaker }) {
    if (!text.trim()) return;
    const segment = { start, end, text, language, channel, speaker };
    this.#record.segments.push(segment);
    this.#find(".finished").append(line(segment));
    this.show();
    this.#changed();
  }

  setPartial(segment) {
    this.#record.partial = segment?.text.trim() ? segment : null;
    this.#changed();
  }

  warn(warning) {
    this.#record.warnings.push(warning);
    this.#changed();
  }

  /** Unless it `isWhole`, the partial stays: it is all that there is of the last words. */
  end({ isWhole, warnings = [], duration = null }) {
    this.#isOpen = false;
    Object.assign(this.#record, { isWhole, duration }, isWhole && { partial: null });
    this.#record.warnings.push(...warnings);
    this.#changed();
    if (this.isEmpty && !(this.#card.isConnected && this.#record.warnings.length)) this.#card.remove();
    saveNow();
  }

  get #allSegments() {
    const { segments, partial } = this.#record;
    return partial ? [...segments, partial] : segments;
  }

  #changed() {
    this.#render();
    if (this.isEmpty) forget(this.#record);
    else saveSoon(this.#record);
  }

  #render() {
    const { partial, warnings, isWhole } = this.#record;
    const stop = shortClock(this.#allSegments.at(-1)?.end ?? 0);
    const notes = [...warnings, ...(isWhole || this.#isOpen ? [] : [`Not finished: the text stops at ${stop}.`])];
    // The partial is outside the log, so that a screen reader says each sentence once.
    this.#find(".partial").replaceChildren(...(partial ? [line(partial)] : []));
    this.#find(".details").textContent = spokenLanguages(this.#allSegments).join(", ");
    if (this.#find(".warnings").textContent !== notes.join(" ")) this.#find(".warnings").textContent = notes.join(" ");
    for (const button of this.#card.querySelectorAll("button")) button.disabled = this.isEmpty;
    this.#find(".delete").disabled = this.#isOpen;
  }

  get #text() {
    const oneLine = (text) => text.replace(/[\s\p{Cc}]+/gu, " ").trim();
    return this.#allSegments.map(({ speaker, text }) => `${speaker ? `${speaker}: ` : ""}${oneLine(text)}\n`).join("");
  }

  async #download(format) {
    const text = format === "txt" ? this.#text : await this.#subtitles(format);
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    element("a", { href, download: `${this.#record.stem}.${format}` }).click();
    URL.revokeObjectURL(href);
  }

  async #subtitles(format) {
    try {
      return await writeSubtitles(format, { segments: this.#allSegments, duration: this.#record.duration });
    } catch (problem) {
      if (problem.constructor !== Unavailable) throw problem;
      throw new Problem(problem.title, "It writes the subtitles. The text can be downloaded without it.");
    }
  }

  /** Not `navigator.clipboard`, which a server on plain HTTP does not get. */
  #copy(button) {
    document.oncopy = (event) => {
      event.clipboardData.setData("text/plain", this.#text);
      event.preventDefault();
    };
    button.textContent = document.execCommand("copy") ? "Copied" : "Blocked";
    document.oncopy = null;
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }

  #delete() {
    if (!confirm(`Delete “${this.#record.title}”?`)) return;
    forget(this.#record);
    this.#card.remove();
    find("main-button").focus({ preventScroll: true });
  }

  #find(selector) {
    return this.#card.querySelector(selector);
  }
}

function line({ start, text, speaker }) {
  const row = document.createElement("p");
  row.append(
    element("time", { textContent: shortClock(start), ariaHidden: "true" }),
    ...(speaker ? [element("cite", { textContent: speaker })] : []),
    element("span", { textContent: text.trim(), dir: "auto" }),
  );
  return row;
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}
