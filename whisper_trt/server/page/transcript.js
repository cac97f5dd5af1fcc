import { Corrections } from "./corrections.js";
import { copy, download } from "./downloads.js";
import { Editor } from "./editor.js";
import { keepingFocus } from "./focus.js";
import { SpokenLanguages, shortClock } from "./labels.js";
import { chosenLayout, offerLayout } from "./layout.js";
import { Lines } from "./lines.js";
import { Names } from "./names.js";
import { element, find } from "./panel.js";
import { Player } from "./player.js";
import { followEnd } from "./scrolling.js";
import { forget, newRecord, saveNow, saveSoon, storedIds } from "./storage.js";
import { isWrittenElsewhere, startWriting, stopWriting } from "./tabs.js";

const SUBTITLE_FORMATS = ["srt", "vtt", "ass"];

/** The card for one recording or file. Each gets its own, so that starting another never costs a result. */
export class Transcript {
  static shown = new Map(); // By id.

  #card = document.importNode(find("transcript").content.firstElementChild, true); // In a template, audio cannot load.
  #record;
  #names;
  #lines;
  #corrections;
  #player;
  #editor;
  #languages = new SpokenLanguages();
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
    this.#names = new Names(record.id, this.#find(".names"), () => this.#editor.refresh());
    this.#lines = new Lines(this.#find(".lines"), this.#names);
    this.#corrections = new Corrections(record.id);
    this.#player = new Player(this.#card, this.#lines, this.#corrections, () => this.#record.duration);
    this.#editor = new Editor(this.#card, this.#lines, this.#names, this.#corrections, this.#player);
    offerLayout(this.#card);
    this.#find("h2").textContent = this.#find("h2").title = this.#card.ariaLabel = record.title;
    this.#find(".copy").onclick = ({ target }) => copy(target, this.#forExport);
    this.#find(".delete").onclick = () => this.#delete();
    for (const button of this.#card.querySelectorAll("[data-format]")) {
      button.onclick = () => this.#download(button.dataset.format);
    }
    if (isOpen) followEnd(this.#find(".lines"));
    this.#render();
  }

  get isEmpty() {
    return !this.#record.segments.length && !this.#record.partial;
  }

  /** It has neither text nor warnings, and so nothing to keep. */
  get isBlank() {
    return this.isEmpty && !this.#record.warnings.length;
  }

  /** The server failed to produce some of its text. */
  get hasFailures() {
    return this.#record.losses?.some(({ kind }) => kind === "failed");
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

  followNames() {
    this.#names.reload();
    this.#editor.refresh();
  }

  /** Of one segment, or with no `index` of them all and of their word times. */
  followCorrections(index) {
    this.#corrections.reload(index);
    this.#editor.refresh();
    this.#render();
  }

  offerPlayer(file) {
    this.#record.hasWordTimes = true;
    this.#player.open(file);
  }

  add({ start, end, text, language, channel, speaker, words = [] }) {
    if (!text.trim()) return;
    if (this.#record.hasWordTimes) this.#corrections.addTimes({ start, words });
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
  warn(warning, loss) {
    if (loss) this.#record.losses.push(loss);
    if (!this.#record.warnings.length) followEnd(this.#find(".notes"));
    this.#record.warnings.push(warning);
    this.#changed();
  }

  /** Unless it `isWhole`, the partial stays: it is all that there is of the last words. */
  end({ isWhole, warnings = [], losses = [], duration = null }) {
    this.#isOpen = false;
    Object.assign(this.#record, { isWhole, duration }, isWhole && { partial: null });
    this.#record.warnings.push(...warnings);
    this.#record.losses = this.#record.losses.concat(losses);
    this.#changed();
    if (this.isBlank) this.#remove();
    else this.show();
    saveNow();
    stopWriting();
  }

  get #forExport() {
    const { partial, warnings, isWhole } = this.#record;
    const segments = this.#corrections.segments.filter(({ text }) => text.trim());
    const named = segments.map(({ index, speaker, ...segment }) => ({ ...segment, speaker: this.#names.of(speaker) }));
    if (partial) named.push(partial);
    const stem = this.#record.stem + (isWhole && !this.hasFailures ? "" : ".incomplete");
    return { ...this.#record, stem, segments: named, warnings: isWhole ? warnings : [...warnings, this.#whereItStops] };
  }

  get #whereItStops() {
    const { segments, partial } = this.#record;
    return `Not finished: the text stops at ${shortClock((partial ?? segments.at(-1))?.end ?? 0)}.`;
  }

  #download(format) {
    const layout = SUBTITLE_FORMATS.includes(format) ? chosenLayout(this.#card) : {};
    if (layout) download(format, this.#forExport, layout);
  }

  #changed() {
    this.#render();
    if (this.isBlank) forget(this.#record.id);
    else saveSoon(this.#record);
  }

  #render() {
    const { id, segments, partial, warnings, isWhole, task, duration, hasWordTimes } = this.#record;
    const isElsewhere = isWrittenElsewhere(id);
    const state = isElsewhere ? "Still being written in another tab." : this.#whereItStops;
    const languages = this.#languages.of(segments, partial).join(", ");
    this.#card.classList.toggle("open", this.#isOpen);
    this.#corrections.follow(segments);
    this.#lines.show(this.#corrections.segments, partial, this.#steadyText);
    this.#find(".player").hidden = this.isEmpty || !(hasWordTimes || duration); // A talk has neither, and no file.
    this.#find(".tools").hidden = this.#isOpen || isElsewhere || this.isEmpty;
    this.#find(".edit").hidden = !segments.length;
    this.#find(".untimed").hidden = !hasWordTimes || isElsewhere || !this.#corrections.lacksTimes;
    this.#find(".details").textContent = languages && task === "translate" ? `Translated from ${languages}` : languages;
    this.#find(".warning-count").textContent = warnings.length > 1 ? `${warnings.length} warnings` : "";
    const list = this.#find(".warnings");
    for (const textContent of warnings.slice(list.childElementCount)) list.append(element("li", { textContent }));
    this.#find(".unfinished").textContent = isWhole || this.#isOpen ? "" : state;
    for (const button of this.#find(".actions").children) button.disabled = this.isEmpty;
    this.#find(".delete").disabled = this.#isOpen || isElsewhere;
  }

  #delete() {
    if (!confirm(`Delete “${this.#record.title}”?`)) return;
    forget(this.#record.id);
    this.#remove();
  }

  #remove() {
    Transcript.shown.delete(this.#record.id);
    this.#player.close();
    this.#editor.close();
    keepingFocus(() => this.#card.remove());
  }

  #find(selector) {
    return this.#card.querySelector(selector);
  }
}
