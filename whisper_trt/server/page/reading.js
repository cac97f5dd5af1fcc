// The text of a talk as a reader sees it, as spoken or in one other language.
import { isRightToLeft, oneLine } from "./labels.js";
import { element } from "./panel.js";
import { goesOn, separator } from "./paragraphs.js";

const ROUNDING_SECONDS = 0.011;

export class Reading {
  #log;
  #pending; // What was said after the last translated sentence. It is outside the log, as the partial is.
  #partial;
  #language;
  #waiting = []; // The entries of #pending, with their rows.
  #paragraph;
  #speaker;
  #spokenLanguage = "";

  /** Starts `lines` afresh. `language` is empty for the text as spoken. */
  constructor(lines, language) {
    [this.#log, this.#pending, this.#partial] = lines.children;
    for (const part of lines.children) part.replaceChildren();
    lines.classList.toggle("translated", Boolean(language));
    this.#language = language;
  }

  /** All that is finished, a paragraph to a line. */
  get plainText() {
    const rows = [...this.#log.children, ...this.#pending.children];
    const partsOf = (row) => [...row.querySelectorAll(":scope > :not(.original)")];
    return rows.map((row) => `${partsOf(row).map(plain).join(" ")}\n`).join("");
  }

  /** A final, or a loss, which has a `message` and no text. */
  add(entry) {
    if (!entry.message) {
      this.#spokenLanguage = entry.language ?? "";
      this.#partial.replaceChildren();
    }
    if (!this.#language) return this.#write(entry);
    const row = this.#pending.appendChild(element("p"));
    row.append(entry.message ? remark(entry.message) : passage(entry.text, entry.language));
    this.#waiting.push({ entry, row, isCovered: false });
  }

  setPartial({ text, steady }) {
    const characters = [...text]; // The server counts code points.
    const words = passage("", this.#spokenLanguage);
    const unsteady = element("i", { className: "unsteady", textContent: characters.slice(steady).join("") });
    words.firstChild.append(characters.slice(0, steady).join(""), unsteady);
    this.#partial.replaceChildren();
    if (text.trim()) this.#partial.appendChild(element("p")).append(words);
  }

  /** It takes the place of the finals that it covers. A final may hold several sentences, or part of one. */
  addTranslation({ start, end, original, text, speaker: named }) {
    let source;
    for (const each of this.#waiting) {
      const { entry } = each;
      if (entry.start >= end - ROUNDING_SECONDS && entry.end > end + ROUNDING_SECONDS) break;
      if (entry.message || (entry.end <= start + ROUNDING_SECONDS && entry.start < start)) continue;
      each.isCovered = true;
      source ??= entry;
    }
    this.settle(end + ROUNDING_SECONDS);
    const { speaker = named, language = this.#spokenLanguage } = source ?? {};
    if (text === null) return this.#write({ text: original, speaker, language });
    const spoken = Object.assign(passage(original, language), { className: "original" });
    this.#startRow(speaker).append(passage(text, this.#language), spoken);
  }

  /** No more translations will come for what ends by `time`. */
  settle(time = Infinity) {
    const count = this.#waiting.findIndex(({ entry }) => entry.end > time);
    for (const { entry, row, isCovered } of this.#waiting.splice(0, count < 0 ? Infinity : count)) {
      row.remove();
      if (!isCovered) this.#write(entry);
    }
  }

  #write(entry) {
    const { message, text, speaker, language } = entry;
    const open = this.#paragraph;
    if (message) {
      this.#startRow().append(remark(message));
    } else if (this.#language) {
      this.#startRow(speaker).append(remark("Not translated:"), passage(text, language));
    } else if (open && open.last.speaker === speaker && open.last.language === language && goesOn(open, entry, open)) {
      open.text.append(separator(open.last.text, text), element("br"), element("span", { textContent: oneLine(text) }));
      open.last = entry;
    } else {
      const words = this.#startRow(speaker).appendChild(passage(text, language));
      this.#paragraph = { start: entry.start, text: words, last: entry };
    }
  }

  #startRow(speaker) {
    const row = this.#log.appendChild(element("p"));
    const isNew = speaker && speaker !== this.#speaker;
    if (isNew) row.append(element("cite", { textContent: nameOf(speaker), dir: "auto" }));
    [this.#paragraph, this.#speaker] = [null, speaker ?? this.#speaker];
    return row;
  }
}

const remark = (textContent) => element("small", { textContent });

const nameOf = (label) => label.replace(/^SPEAKER_(\d+)$/, (_, number) => `Speaker ${Number(number) + 1}`);

const plain = (part) => part.textContent + (part.matches("cite") ? ":" : "");

function passage(text, language) {
  const words = element("bdi", { lang: language ?? "", dir: isRightToLeft(language) ? "rtl" : "auto" });
  words.append(element("span", { textContent: oneLine(text) }));
  return words;
}
