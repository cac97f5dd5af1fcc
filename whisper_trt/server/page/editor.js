// Correcting a card's text and speakers in place, a segment at a time.
import { oneLine } from "./labels.js";
import { offsetOf, rangeOf } from "./offsets.js";
import { placeWords } from "./words.js";

const TYPING_PAUSE_MS = 1000; // A longer one begins a new step to undo.

export class Editor {
  #card;
  #box;
  #lines;
  #names;
  #corrections;
  #player;
  #editing = null; // Aborts to end it.
  #segment; // Where the caret is, or last was.
  #offset = 0;
  #typedAt = -Infinity;

  constructor(card, lines, names, corrections, player) {
    [this.#card, this.#lines, this.#names, this.#corrections, this.#player] = [card, lines, names, corrections, player];
    this.#box = this.#find(".lines");
    this.#find(".edit").onclick = () => (this.#editing ? this.#end() : this.#begin(this.#firstInView()));
    this.#find(".undo").onclick = () => this.#step("undo");
    this.#find(".redo").onclick = () => this.#step("redo");
    this.#find(".split").onclick = () => this.#split();
    this.#find(".restore").onclick = () => {
      if (corrections.isCorrected(this.#segment)) this.#moveTo(this.#showChange(corrections.restore(this.#segment)));
    };
    this.#find(".speaker").onchange = ({ target }) => {
      this.#showChange(corrections.replace(this.#segment, [{ ...this.#segment, speaker: target.value || undefined }]));
    };
    this.#box.ondblclick = ({ target }) => {
      const segment = lines.segmentOf(target);
      if (!segment || this.#editing || !this.#find(".edit").checkVisibility()) return;
      player.pause();
      this.#begin(segment, ...this.#selectionIn(lines.spanOf(segment)));
    };
  }

  /** Shows a change that was made elsewhere: a speaker's name, or another tab's correction. */
  refresh() {
    const hadFocus = this.#editing && this.#lines.segmentOf(document.activeElement);
    const parts = this.#segment && this.#corrections.partsOf(this.#segment);
    this.#showChange(parts?.find(({ start }) => start === this.#segment.start) ?? parts?.[0]);
    if (hadFocus && !this.#lines.segmentOf(document.activeElement)) this.#moveTo(this.#segment, this.#offset);
  }

  close() {
    this.#editing?.abort();
  }

  #begin(segment, from, to) {
    const { signal } = (this.#editing = new AbortController());
    const listen = (target, type, listener) => target.addEventListener(type, listener, { signal });
    listen(document, "selectionchange", () => this.#noteCaret());
    listen(this.#card, "keydown", (event) => this.#onKey(event));
    listen(this.#box, "focusin", () => this.#noteCaret());
    listen(this.#box, "focusout", (event) => this.#onLeave(event));
    listen(this.#box, "beforeinput", (event) => this.#beforeInput(event));
    listen(this.#box, "input", (event) => this.#onInput(event));
    listen(this.#box, "paste", paste);
    this.#showMode();
    this.#moveTo(segment, from, to);
  }

  #end() {
    this.#find(".edit").focus();
    this.close();
    this.#editing = null;
    this.#showMode();
  }

  #showMode() {
    const isOn = Boolean(this.#editing);
    this.#find(".edit").textContent = isOn ? "Done" : "Edit";
    this.#find(".editing").hidden = !isOn;
    this.#lines.setEditable(isOn, this.#corrections.segments);
  }

  #firstInView() {
    const { top } = this.#box.getBoundingClientRect();
    const { segments } = this.#corrections;
    return segments.find((each) => this.#lines.spanOf(each)?.getBoundingClientRect().top >= top) ?? segments.at(-1);
  }

  #moveTo(segment, from = 0, to = from) {
    const span = this.#lines.spanOf(segment);
    const { startContainer, startOffset, endContainer, endOffset } = rangeOf(span, from, to);
    span.focus();
    getSelection().setBaseAndExtent(startContainer, startOffset, endContainer, endOffset);
    this.#noteCaret();
  }

  #selectionIn(span) {
    const range = getSelection().rangeCount && getSelection().getRangeAt(0);
    if (!range || !span.contains(range.commonAncestorContainer)) return [0, 0];
    return [offsetOf(span, range.startContainer, range.startOffset), offsetOf(span, range.endContainer, range.endOffset)];
  }

  #noteCaret() {
    const segment = this.#lines.segmentOf(document.activeElement);
    if (!segment) return;
    [this.#offset] = this.#selectionIn(document.activeElement);
    if (segment !== this.#segment) this.#choose(segment);
  }

  /** The tools act on it. It is the only segment that Tab stops at. */
  #choose(segment) {
    this.#lines.spanOf(this.#segment)?.setAttribute("tabindex", -1);
    this.#lines.spanOf(segment).tabIndex = 0;
    [this.#segment, this.#typedAt] = [segment, -Infinity];
    const { labels } = this.#corrections;
    let number = 0;
    const labelled = () => `SPEAKER_${String(number).padStart(2, "0")}`;
    while (labels.has(labelled())) number++;
    const options = [...labels].sort().map((label) => new Option(this.#names.of(label), label));
    if (!this.#corrections.heardAs(segment).speaker) options.unshift(new Option("None", ""));
    this.#find(".speaker").replaceChildren(...options, new Option("New speaker", labelled()));
    this.#find(".speaker").value = segment.speaker ?? "";
    this.#showTools();
  }

  /** `disabled` would drop the focus. */
  #showTools() {
    this.#find(".undo").ariaDisabled = String(!this.#corrections.canUndo);
    this.#find(".redo").ariaDisabled = String(!this.#corrections.canRedo);
    this.#find(".restore").ariaDisabled = String(!this.#corrections.isCorrected(this.#segment));
  }

  #showChange(segment) {
    this.#names.keepOnly(this.#corrections.labels);
    this.#lines.regroup(this.#corrections.segments);
    if (this.#editing) this.#choose(segment);
    return segment;
  }

  #step(direction) {
    const before = this.#corrections.segments;
    const segment = this.#corrections[direction]();
    if (!segment) return;
    const old = before.find(({ index, start }) => index === segment.index && start === segment.start);
    this.#moveTo(this.#showChange(segment), endOfChange(oneLine(old?.text ?? ""), oneLine(segment.text)));
  }

  /** Before the word at the caret, so that each half can have its own speaker. */
  #split() {
    const segment = this.#segment;
    const text = this.#lines.spanOf(segment).textContent;
    const words = placeWords(segment, text);
    const at = words.findIndex(({ to }) => to > this.#offset);
    if (at < 1) return this.#moveTo(segment, this.#offset);
    const [last, next] = [words[at - 1], words[at]];
    const start = Math.min(Math.max(next.start, segment.start), segment.end);
    const end = Math.min(Math.max(last.end, segment.start), start);
    const first = { ...segment, end, text: /^\s*/.exec(segment.text)[0] + oneLine(text.slice(0, last.to)) };
    const second = { ...segment, start, text: (last.to < next.from ? " " : "") + oneLine(text.slice(next.from)) };
    this.#moveTo(this.#showChange(this.#corrections.replace(segment, [first, second])));
  }

  #onKey(event) {
    // Safari ends a composition before the key that ends it, which then has only its code to tell it by.
    if (event.isComposing || event.keyCode === 229 || event.target.matches("input")) return;
    this.#noteCaret();
    const action = this.#actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  }

  #actionFor({ key, code, ctrlKey, metaKey, shiftKey, altKey, target }) {
    const isCommand = (ctrlKey || metaKey) && !altKey;
    const letter = /^[a-z]$/i.test(key) ? key.toUpperCase() : code.replace("Key", ""); // A layout may have no Z.
    if (isCommand && (letter === "Z" || letter === "Y")) return () => this.#step(shiftKey || letter === "Y" ? "redo" : "undo");
    if (key === "Escape") return () => this.#end();
    if (key === "Enter" && isCommand) {
      return () => (this.#player.isPlaying ? this.#player.pause() : this.#player.playFrom(this.#segment, this.#offset));
    }
    if (!this.#lines.segmentOf(target)) return null;
    if (key === "Enter") return () => this.#moveBy(shiftKey ? -1 : 1);
    if (shiftKey || altKey || !getSelection().isCollapsed) return null;
    const [back, on] = target.matches(":dir(rtl)") ? ["ArrowRight", "ArrowLeft"] : ["ArrowLeft", "ArrowRight"];
    if ([back, "ArrowUp"].includes(key) && this.#offset === 0) return () => this.#moveBy(-1, Infinity);
    if ([on, "ArrowDown"].includes(key) && this.#offset === target.textContent.length) return () => this.#moveBy(1);
    return null;
  }

  /** In the order of the page, which with two channels is not that of the segments. */
  #moveBy(count, offset) {
    const spans = [...this.#box.querySelectorAll(".finished span")];
    const span = spans[spans.indexOf(this.#lines.spanOf(this.#segment)) + count];
    if (span) this.#moveTo(this.#lines.segmentOf(span), offset);
  }

  /** For the browser's menus and a phone's keyboard, which send no keys. */
  #beforeInput(event) {
    const { inputType } = event;
    if (!/^history|^insert(Paragraph|LineBreak|FromDrop)|^deleteByDrag/.test(inputType)) return;
    event.preventDefault();
    if (inputType.startsWith("history")) this.#step(inputType === "historyUndo" ? "undo" : "redo");
    else if (!/Drop|Drag/.test(inputType)) this.#moveBy(1);
  }

  /** The element is left as the browser made it until the caret leaves, or an input method would lose its place. */
  #onInput({ target, inputType, timeStamp }) {
    const segment = this.#lines.segmentOf(target);
    this.#noteCaret();
    this.#player.pause();
    const isComposing = inputType === "insertCompositionText" && this.#typedAt > 0;
    const text = segment.text;
    this.#corrections.retype(segment, target.textContent, isComposing || timeStamp - this.#typedAt < TYPING_PAUSE_MS);
    if (segment.text !== text) this.#typedAt = timeStamp;
    this.#showTools();
  }

  /** A window that loses the focus keeps its caret. */
  #onLeave({ target }) {
    const segment = this.#lines.segmentOf(target);
    if (segment && document.hasFocus() && this.#lines.spanOf(segment) === target) this.#lines.write(segment);
  }

  #find(selector) {
    return this.#card.querySelector(selector);
  }
}

/** A segment is one line. */
function paste(event) {
  event.preventDefault();
  document.execCommand("insertText", false, event.clipboardData.getData("text/plain").replace(/[\s\p{Cc}]+/gu, " "));
}

/** The offset in `after` from which the two texts are the same. */
function endOfChange(before, after) {
  let same = 0;
  while (same < after.length && after.at(-1 - same) === before.at(-1 - same)) same++;
  return after.length - same;
}
