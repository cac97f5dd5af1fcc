// The speaker's links to shared talks. This tab keeps their secrets, so that a link outlasts a reload.
import { showProblem, withdrawProblem } from "./alerts.js";
import { keepingFocus } from "./focus.js";
import { find } from "./panel.js";
import { Problem } from "./problem.js";
import { unlessStorageIsOff } from "./storage.js";

const LINKS_KEY = "whisper-trt.links"; // In sessionStorage.
const PATIENCE_MS = 10_000;
const LOOPBACK = /^(localhost|127\..*|\[::1\])$/;

const links = new Map(); // The panel of each `{ id, secret, hasEnded }`.
let isWanted = false;
let withdrawing;

const openLink = () => [...links.keys()].find(({ hasEnded }) => !hasEnded);

/** The handshake's `share`, which is undefined for a talk that is not shared. */
export const shareRequest = () => openLink()?.secret ?? (isWanted || undefined);

export function wantSharing(isOn) {
  isWanted = isOn;
}

/** With the server's ready message. */
export function noteSharing({ talk: id, talk_secret: secret }) {
  if (!id) return;
  isWanted = false;
  if (id !== openLink()?.id) show({ id, secret, hasEnded: false });
  changed();
}

/** A talk that was cut off has not ended, and the next goes on with its link. */
export function endSharing() {
  for (const link of links.keys()) link.hasEnded = true;
  changed();
}

/** Transcription goes on. */
export function noteUnshared(reason) {
  const link = openLink();
  if (link && link !== withdrawing) showProblem(new Problem("The talk is no longer shared", reason));
  endSharing();
}

export function showStoredLinks() {
  for (const link of JSON.parse(unlessStorageIsOff(() => sessionStorage.getItem(LINKS_KEY)) ?? "[]")) show(link);
  changed();
}

function show(link) {
  const panel = find("link").content.firstElementChild.cloneNode(true);
  const { href } = new URL(`talks/${link.id}/read`, location.href);
  Object.assign(panel.querySelector("a"), { href, textContent: href });
  const code = panel.querySelector("img");
  code.onerror = () => (code.hidden = true); // A server that has restarted knows the talk only once it goes on.
  code.onload = () => (code.hidden = false);
  panel.querySelector(".only-here").hidden = !LOOPBACK.test(location.hostname);
  panel.querySelector(".enlarge").onclick = ({ target }) => {
    target.ariaPressed = String(panel.classList.toggle("large"));
  };
  panel.querySelector(".withdraw").onclick = () => withdraw(link);
  links.set(link, panel);
  find("links").prepend(panel);
}

async function withdraw(link) {
  if (!confirm("Withdraw this talk? The server will delete its text, and its link will stop working.")) return;
  withdrawProblem(withdraw);
  withdrawing = link;
  const request = { method: "DELETE", headers: { Authorization: `Bearer ${link.secret}` } };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const answer = await fetch(`talks/${link.id}`, { ...request, signal }).catch(() => null);
  withdrawing = null;
  if (!answer?.ok && answer?.status !== 404) {
    const reason = answer ? `The server answered with HTTP status ${answer.status}.` : "The server cannot be reached.";
    return showProblem(new Problem("The talk is still shared", `${reason} Try again.`), withdraw);
  }
  keepingFocus(() => links.get(link)?.remove());
  links.delete(link);
  changed();
}

function changed() {
  for (const [{ id, hasEnded }, panel] of links) {
    panel.classList.toggle("ended", hasEnded);
    if (!hasEnded) panel.querySelector("img").src = `talks/${id}/qr.svg`;
  }
  keepingFocus(() => document.body.classList.toggle("sharing", Boolean(openLink())));
  unlessStorageIsOff(() => sessionStorage.setItem(LINKS_KEY, JSON.stringify([...links.keys()])));
}
