// The names that the reader gives to one transcript's speakers, with a box for each.
import { oneLine } from "./labels.js";
import { element } from "./panel.js";
import { loadNames, saveNames } from "./storage.js";

const LONGEST_NAME = 100;
const LABEL = /^SPEAKER_\d+$/;
const DIRECTION_OVERRIDES = /[\u202a-\u202e\u2066-\u2069]/g; // They would turn round the words that follow a name.

export class Names {
  #id;
  #list;
  #onChange;
  #names = new Map(); // By label, as is the next.
  #boxes = new Map();

  constructor(id, list, onChange) {
    [this.#id, this.#list, this.#onChange] = [id, list, onChange];
    this.reload();
  }

  /** A speaker with no name goes by the label. */
  of(label) {
    return this.#names.get(label) || label;
  }

  /** Another tab may have changed them. */
  reload() {
    this.#names = new Map(Object.entries(loadNames(this.#id)).map(([label, name]) => [label, cleaned(name)]));
    for (const [label, box] of this.#boxes) box.value = this.#names.get(label) ?? "";
  }

  offer(label) {
    if (!label || this.#boxes.has(label)) return;
    const value = this.#names.get(label) ?? "";
    const box = element("input", { value, placeholder: "Name", ariaLabel: `Name of ${label}`, dir: "auto" });
    Object.assign(box, { maxLength: LONGEST_NAME, autocomplete: "off", spellcheck: false });
    box.oninput = () => this.#rename(label, box);
    this.#boxes.set(label, box);
    this.#list.appendChild(element("label")).append(label, box);
  }

  /** A speaker that a correction added goes when no segment has it. */
  keepOnly(labels) {
    for (const [label, box] of this.#boxes) {
      if (labels.has(label)) continue;
      box.parentElement.remove();
      this.#boxes.delete(label);
    }
  }

  edit(label) {
    this.#boxes.get(label).focus();
  }

  #rename(label, box) {
    const name = cleaned(box.value);
    const isTaken = LABEL.test(name) && name !== label; // If not yet, then by a voice that is still to come.
    box.setCustomValidity(isTaken ? "A label cannot be a name. To join two speakers, give both the same name." : "");
    if (box.reportValidity() && name) this.#names.set(label, name);
    else this.#names.delete(label);
    saveNames(this.#id, Object.fromEntries(this.#names));
    this.#onChange();
  }
}

function cleaned(name) {
  return oneLine(String(name).replace(DIRECTION_OVERRIDES, "").toWellFormed());
}
