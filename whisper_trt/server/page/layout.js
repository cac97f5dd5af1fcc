// The size of a subtitle. Every card has boxes for it, and this browser remembers it for them all.
import { unlessStorageIsOff } from "./storage.js";

const boxesOf = (parent) => [...parent.querySelectorAll(".layout input")];
const keyOf = ({ name }) => `whisper-trt.${name}`;

export function offerLayout(card) {
  for (const box of boxesOf(card)) {
    box.value = unlessStorageIsOff(() => localStorage.getItem(keyOf(box))) ?? box.defaultValue;
    box.oninput = () => {
      if (!box.validity.valid) return;
      unlessStorageIsOff(() => localStorage.setItem(keyOf(box), box.value));
      for (const other of boxesOf(document)) if (other !== box && other.name === box.name) other.value = box.value;
    };
  }
}

/** By the server's names. It is null if a box is wrong, which the browser then points out. */
export function chosenLayout(card) {
  const boxes = boxesOf(card);
  if (!boxes.every((box) => box.reportValidity())) return null;
  return Object.fromEntries(boxes.map(({ name, valueAsNumber }) => [name, valueAsNumber]));
}
