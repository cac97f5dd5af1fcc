// A card's text: its completed segments in paragraphs, and then the partial.
import { oneLine, shortClock } from "./labels.js";
import { element } from "./panel.js";
import { goesOn, separator } from "./paragraphs.js";

export class Lines {
  #log;
  #partial;
  #names;
  #segments = []; // As shown.
  #latest = new Map(); // Each channel's last paragraph.
  #newest;
  #citations = new Map(); // For each label, the name above each of its paragraphs.
  #sharing;

  constructor(lines, names) {
    [this.#log, this.#partial] = lines.children;
    this.#names = names;
    this.#log.onclick = ({ target }) => target.matches("cite") && names.edit(target.title);
  }

  /** A record's segments only grow, so the paragraphs that are there stay, and the reader's selection with them. */
  show(segments, partial, steadyText) {
    for (const segment of segments.slice(this.#segments.length)) this.#add(segment);
    this.#sharing = this.#names.sharing;
    // The partial is outside the log, so that a screen reader says each sentence once.
    this.#partial.replaceChildren(...(partial ? [partialRow(partial, steadyText)] : []));
  }

  showNames() {
    this.#log.ariaLive = "off"; // Or a screen reader would say it all again.
    setTimeout(() => (this.#log.ariaLive = null), 500);
    if (this.#sharing !== this.#names.sharing) return this.#regroup();
    for (const [label, citations] of this.#citations) {
      const name = this.#names.of(label);
      if (citations[0].textContent !== name) for (const citation of citations) citation.textContent = name;
    }
  }

  /** Two labels with one name are one speaker, whose paragraph goes on from one to the other. */
  #regroup() {
    this.#sharing = this.#names.sharing;
    this.#latest.clear();
    this.#citations.clear();
    this.#log.replaceChildren();
    for (const segment of this.#segments.splice(0)) this.#add(segment);
  }

  #add(segment) {
    this.#names.offer(segment.speaker);
    let own = this.#latest.get(segment.channel);
    const isSameSpeaker = own && this.#names.of(own.last.speaker) === this.#names.of(segment.speaker);
    if (isSameSpeaker && goesOn(own, segment, this.#newest)) {
      own.text.append(separator(own.last.text, segment.text), element("br"));
    } else {
      own = this.#newest = this.#startParagraph(segment);
      this.#latest.set(segment.channel, own);
    }
    own.text.append(element("span", { textContent: oneLine(segment.text) }));
    own.last = segment;
    this.#segments.push(segment);
  }

  #startParagraph({ start, speaker }) {
    const [row, text] = rowAt(start);
    if (speaker) {
      const citation = element("cite", { textContent: this.#names.of(speaker), title: speaker, dir: "auto" });
      if (!this.#citations.has(speaker)) this.#citations.set(speaker, []);
      this.#citations.get(speaker).push(citation);
      text.before(citation);
    }
    this.#log.append(row);
    return { start, text };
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
