// Tells the page's other tabs which transcript this one is writing. Not Web Locks, which plain HTTP does not get.

const channel = new BroadcastChannel("whisper-trt");
const writtenElsewhere = new Set();
let own = null;

export const isWrittenElsewhere = (id) => writtenElsewhere.has(id);

export function startWriting(id) {
  own = id;
  channel.postMessage({ id, isOpen: true });
}

export function stopWriting() {
  if (own) channel.postMessage({ id: own, isOpen: false });
  own = null;
}

/** Calls `onChange(id)` when `isWrittenElsewhere(id)` may have changed. */
export function watchWriters(onChange) {
  channel.onmessage = ({ data: { isRollCall, id, isOpen } }) => {
    if (isRollCall) return own && startWriting(own);
    if (isOpen) writtenElsewhere.add(id);
    else writtenElsewhere.delete(id);
    onChange(id);
  };
  // A tab that crashes says nothing, so each must answer again whenever the reader comes back to this one.
  const callRoll = () => {
    const ids = [...writtenElsewhere];
    writtenElsewhere.clear();
    ids.forEach(onChange);
    channel.postMessage({ isRollCall: true });
  };
  addEventListener("focus", callRoll);
  addEventListener("pageshow", callRoll);
  addEventListener("pagehide", () => own && channel.postMessage({ id: own, isOpen: false }));
  addEventListener("pageshow", () => own && startWriting(own));
}
