// A card's text: its completed segments in paragraphs, and then the partial.
import { isRightToLeft, oneLine, shortClock } from "./labels.js";
import { element } from "./panel.js";
import { goesOn, separator } from "./paragraphs.js";
import { placeWords } from "./words.js";

const RIGHT_TO_LEFT_LETTER = /[\p{sc=Arabic}\p{sc=Hebrew}]/u; // A translation has its source's language, but none of these.

export class Lines {
  #log;
  #partial;
  #names;
  #count = 0; // Of the segments that have been grouped.
  #paragraphs = [];
  #latest = new Map(); // Each channel's last paragraph.
  #spans = new WeakMap(); // By segment.
  #segments = new WeakMap(); // By span.
  #isEditable = false;
  #quiet;

  constructor(lines, names) {
    [this.#log, this.#partial] = lines.children;
    this.#names = names;
    this.#log.onclick = ({ target }) => target.matches("cite") && names.edit(target.title);
  }

  /** Adds the segments that are new. The paragraphs that are there stay, and the reader's selection with them. */
  show(segments, partial, steadyText) {
    for (const paragraph of this.#group(segments)) {
      const isNew = !paragraph.row;
      this.#draw(paragraph);
      if (isNew) this.#log.append(paragraph.row);
    }
    // The partial is outside the log, so that a screen reader says each sentence once.
    this.#partial.replaceChildren(...(partial ? [partialRow(partial, steadyText)] : []));
  }

  /** After any other change, of a name too. Only the paragraphs that differ are drawn again: there may be hours of them. */
  regroup(segments) {
    this.#log.ariaLive = "off"; // Or a screen reader would say it all again.
    clearTimeout(this.#quiet);
    this.#quiet = setTimeout(() => (this.#log.ariaLive = this.#isEditable ? "off" : null), 500);
    const earlier = new Map(this.#paragraphs.map((paragraph) => [paragraph.segments[0], paragraph]));
    [this.#count, this.#paragraphs, this.#latest] = [0, [], new Map()];
    let above;
    for (const paragraph of this.#group(segments)) {
      const [own, old] = [paragraph.segments, earlier.get(paragraph.segments[0])];
      if (old?.drawn === own.length && own.every((each, at) => each === old.segments[at])) {
        Object.assign(paragraph, old);
        earlier.delete(own[0]);
      }
      this.#draw(paragraph);
      if (!paragraph.row.parentNode) above ? above.after(paragraph.row) : this.#log.prepend(paragraph.row);
      above = paragraph.row;
    }
    for (const { row } of earlier.values()) row.remove();
  }

  /** Segments whose text has been deleted are shown only while they can be filled again. */
  setEditable(isEditable, segments) {
    this.#isEditable = isEditable;
    this.regroup(segments);
    for (const span of this.#log.querySelectorAll("span")) this.#allowEditing(span);
  }

  spanOf(segment) {
    const span = this.#spans.get(segment);
    return span?.isConnected ? span : null;
  }

  /** The one that `target` is part of, if any. */
  segmentOf(target) {
    return this.#segments.get(target.closest("span"));
  }

  /** Writes a segment's text afresh, with its doubtful words marked. */
  write(segment) {
    const [text, pieces] = [oneLine(segment.text), []];
    let written = 0;
    for (const { from, to, isDoubtful } of segment.words ? placeWords(segment, text) : []) {
      if (!isDoubtful) continue;
      pieces.push(text.slice(written, from), element("mark", { textContent: text.slice(from, to), title: "Doubtful" }));
      written = to;
    }
    this.#spans.get(segment).replaceChildren(...[...pieces, text.slice(written)].filter(Boolean));
  }

  /** Gives the paragraphs that have grown. Two labels with one name are one speaker. */
  #group(segments) {
    const grown = new Set();
    for (const segment of segments.slice(this.#count)) {
      if (!this.#isEditable && !oneLine(segment.text)) continue;
      this.#names.offer(segment.speaker);
      let own = this.#latest.get(segment.channel);
      const isSameSpeaker = own && this.#names.of(own.last.speaker) === this.#names.of(segment.speaker);
      if (!isSameSpeaker || !goesOn(own, segment, this.#paragraphs.at(-1))) {
        this.#paragraphs.push((own = { start: segment.start, segments: [], drawn: 0 }));
        this.#latest.set(segment.channel, own);
      }
      own.segments.push((own.last = segment));
      grown.add(own);
    }
    this.#count = segments.length;
    return grown;
  }

  #draw(paragraph) {
    const { start, segments } = paragraph;
    const [{ speaker, language, text }] = segments;
    if (!paragraph.row) {
      [paragraph.row, paragraph.text] = rowAt(start);
      if (isRightToLeft(language) && RIGHT_TO_LEFT_LETTER.test(text)) paragraph.text.dir = "rtl";
      if (speaker) paragraph.text.before((paragraph.citation = element("cite", { title: speaker, dir: "auto" })));
    }
    const name = this.#names.of(speaker);
    if (speaker && paragraph.citation.textContent !== name) paragraph.citation.textContent = name;
    for (; paragraph.drawn < segments.length; paragraph.drawn++) {
      const [before, segment] = [segments[paragraph.drawn - 1], segments[paragraph.drawn]];
      if (before) paragraph.text.append(separator(before.text || " ", segment.text || " "), element("br"));
      const span = paragraph.text.appendChild(element("span"));
      this.#spans.set(segment, span);
      this.#segments.set(span, segment);
      this.write(segment);
      if (this.#isEditable) this.#allowEditing(span);
    }
  }

  /** Tab passes them by, since there may be thousands. */
  #allowEditing(span) {
    const ariaLabel = `Text at ${shortClock(this.#segments.get(span).start)}`;
    if (this.#isEditable) Object.assign(span, { contentEditable: "plaintext-only", tabIndex: -1, role: "textbox", ariaLabel });
    else for (const name of span.getAttributeNames()) span.removeAttribute(name);
  }
}

function rowAt(start) {
  const [row, text] = [element("p"), element("bdi")];
  row.append(element("time", { textContent: shortClock(start), ariaHidden: "true" }), text);
  return [row, text];
}

function partialRow(partial, steadyText) {
  const [row, text] = rowAt(partial.start);
  const [all, steady] = [partial.text.trim(), steadyText.trim()];
  const rest = element("i", { className: "unsteady", textContent: all.slice(steady.length) });
  text.appendChild(element("span")).append(all.slice(0, steady.length), rest);
  return row;
}
