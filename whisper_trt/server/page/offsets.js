// Converts between places in the document and offsets in an element's text.

export function offsetOf(element, node, offset) {
  const range = new Range();
  range.setStart(element, 0);
  range.setEnd(node, offset);
  return range.toString().length;
}

export function rangeOf(element, from, to = from) {
  const range = new Range();
  range.setStart(...placeOf(element, from));
  range.setEnd(...placeOf(element, to));
  return range;
}

function placeOf(element, offset) {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); offset -= text.length) if (offset <= text.length) return [text, offset];
  return [element, element.childNodes.length];
}
