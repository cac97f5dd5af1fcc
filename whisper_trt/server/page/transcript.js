import { showProblem } from "./alerts.js";
import { keepingFocus } from "./focus.js";
import { shortClock, spokenLanguages } from "./labels.js";
import { find } from "./panel.js";
import { Problem, Unavailable } from "./problem.js";
import { followEnd } from "./scrolling.js";
import { writeSubtitles } from "./server.js";
import { forget, newRecord, saveNow, saveSoon, storedIds } from "./storage.js";
import { isWrittenElsewhere, startWriting, stopWriting } from "./tabs.js";

/** The card for one recording or file. Each gets its own, so that starting another never costs a result. */
export class Transcript {
  static shown = new Map(); // By id.

  #card = find("transcript").content.firstElementChild.cloneNode(true);
  #record;
  #isOpen; // This tab is still writing it.
  #steadyText = ""; // The opening of the partial that no later partial changes. It is not stored.

  /** Downloads are named `stem`, with the format's extension. */
  static begin(title, stem, task) {
    const names = task === "translate" ? [`${title} (in English)`, `${stem}.en`] : [title, stem];
    return new Transcript(newRecord(...names, task), true);
  }

  /** But for one that is still being written. */
  static deleteAll() {
    for (const id of new Set([...Transcript.shown.keys(), ...storedIds()])) {
      if (isWrittenElsewhere(id)) continue;
      forget(id);
      Transcript.shown.get(id)?.#remove();
    }
  }

  constructor(record, isOpen = false) {
    this.#record = record;
    this.#isOpen = isOpen;
    this.#find("h2").textContent = this.#find("h2").title = this.#card.ariaLabel = record.title;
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

  /** It has neither text nor warnings, and so nothing to keep. */
  get isBlank() {
    return this.isEmpty && !this.#record.warnings.length;
  }

  /** Newest first, but the one that this tab is writing stays on top. */
  show() {
    if (this.#card.isConnected) return;
    const older = [...find("transcripts").children].find(
      (card) => this.#isOpen || (!card.matches(".open") && card.dataset.created <= this.#record.created),
    );
    this.#card.dataset.created = this.#record.created;
    find("transcripts").insertBefore(this.#card, older ?? null);
    Transcript.shown.set(this.#record.id, this);
    if (this.#isOpen) startWriting(this.#record.id);
  }

  /** Takes on what another tab has stored, which is null if that tab deleted it. */
  follow(record) {
    if (this.#isOpen) return this.#changed(); // Only this tab has all of it.
    if (!record) return this.#remove();
    this.#record = record;
    this.#render();
  }

  add({ start, end, text, language, channel, speaker }) {
    if (!text.trim()) return;
    this.#record.segments.push({ start, end, text, language, channel, speaker });
    this.show();
    this.#changed();
  }

  setPartial(segment, steadyText) {
    this.#steadyText = steadyText;
    this.#record.partial = segment?.text.trim() ? segment : null;
    this.#changed();
  }

  /** In mid-talk, when the newest warning matters most. A file's come together, and are read from the first. */
  warn(warning) {
    if (!this.#record.warnings.length) followEnd(this.#find(".notes"));
    this.#record.warnings.push(warning);
    this.#changed();
  }

  /** Unless it `isWhole`, the partial stays: it is all that there is of the last words. */
  end({ isWhole, warnings = [], duration = null }) {
    this.#isOpen = false;
    Object.assign(this.#record, { isWhole, duration }, isWhole && { partial: null });
    this.#record.warnings.push(...warnings);
    this.#changed();
    if (this.isBlank) this.#remove();
    else this.show();
    saveNow();
    stopWriting();
  }

  get #allSegments() {
    const { segments, partial } = this.#record;
    return partial ? [...segments, partial] : segments;
  }

  #changed() {
    this.#render();
    if (this.isBlank) forget(this.#record.id);
    else saveSoon(this.#record);
  }

  #render() {
    const { id, segments, partial, warnings, isWhole, task } = this.#record;
    const isElsewhere = isWrittenElsewhere(id);
    const stop = shortClock(this.#allSegments.at(-1)?.end ?? 0);
    const state = isElsewhere ? "Still being written in another tab." : `Not finished: the text stops at ${stop}.`;
    const languages = spokenLanguages(this.#allSegments).join(", ");
    this.#card.classList.toggle("open", this.#isOpen);
    appendNew(this.#find(".finished"), segments, line);
    // The partial is outside the log, so that a screen reader says each sentence once.
    this.#find(".partial").replaceChildren(...(partial ? [partialLine(partial, this.#steadyText)] : []));
    this.#find(".details").textContent = languages && task === "translate" ? `Translated from ${languages}` : languages;
    this.#find(".warning-count").textContent = warnings.length > 1 ? `${warnings.length} warnings` : "";
    appendNew(this.#find(".warnings"), warnings, (warning) => element("li", { textContent: warning }));
    this.#find(".unfinished").textContent = isWhole || this.#isOpen ? "" : state;
    for (const button of this.#card.querySelectorAll("button:not(.delete)")) button.disabled = this.isEmpty;
    this.#find(".delete").disabled = this.#isOpen || isElsewhere;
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
    forget(this.#record.id);
    this.#remove();
  }

  #remove() {
    Transcript.shown.delete(this.#record.id);
    keepingFocus(() => this.#card.remove());
  }

  #find(selector) {
    return this.#card.querySelector(selector);
  }
}

/** A record's lists only grow, so the rows that are there stay, and the reader's selection with them. */
function appendNew(list, items, rowFor) {
  for (const item of items.slice(list.childElementCount)) list.append(rowFor(item));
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

function partialLine(partial, steadyText) {
  const row = line(partial);
  const [text, steady] = [partial.text.trim(), steadyText.trim()];
  const rest = element("i", { className: "unsteady", textContent: text.slice(steady.length) });
  row.lastChild.replaceChildren(text.slice(0, steady.length), rest);
  return row;
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}
