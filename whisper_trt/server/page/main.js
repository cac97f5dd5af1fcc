import { dropCaptionsFromAddress, readAddress } from "./address.js";
import { askForKey, dismissProblems, showProblem, withdrawProblem } from "./alerts.js";
import { keepFocusClearOf, keepingFocus } from "./focus.js";
import * as jobs from "./jobs.js";
import { choose, greetServer, reviewOptions, watchOptions } from "./options.js";
import { find } from "./panel.js";
import { KeyNeeded } from "./problem.js";
import { fitNewest } from "./scrolling.js";
import { useKey } from "./server.js";
import { showStoredLinks } from "./sharing.js";
import { showStoredTranscripts } from "./shelf.js";
import { saveNow } from "./storage.js";
import { followTerms, shareTalk } from "./talk.js";
import { watchTerms } from "./terms.js";
import { Transcript } from "./transcript.js";

async function tryKey(key) {
  useKey(key);
  withdrawProblem(KeyNeeded);
  try {
    await greetServer();
    jobs.resumeWithKey();
    if (!jobs.hasWork()) reviewOptions();
  } catch (error) {
    showProblem(error, KeyNeeded);
    if (error instanceof KeyNeeded) askForKey();
  }
}

function showOnlyCaptions(isOn) {
  document.documentElement.classList.toggle("captions", isOn);
  jobs.keepListening(isOn);
}

function leaveCaptions() {
  showOnlyCaptions(false);
  dropCaptionsFromAddress();
  find("enter-captions").focus();
}

/** `previous` is the address before this one, unless the page has just been loaded. */
function followAddress(previous) {
  withdrawProblem(followAddress);
  try {
    const { wantsCaptions, key, options } = readAddress(location.href, previous);
    if (key !== null) useKey(key);
    choose(options);
    followTerms();
    showOnlyCaptions(wantsCaptions);
    if (wantsCaptions) jobs.stopOutdatedTalk();
    if (previous && key !== null) tryKey(key);
    else if (!wantsCaptions) reviewOptions();
  } catch (error) {
    showProblem(error, followAddress);
  }
}

find("main-button").onclick = ({ detail: clicks }) => {
  const { state } = document.body.dataset;
  if (clicks > 1) return; // The first click has changed what the button does.
  if (state === "idle") jobs.listen();
  else if (state === "waiting") jobs.cancel();
  else jobs.stop();
};
find("share").onclick = () => {
  shareTalk();
  if (document.body.dataset.state === "idle") jobs.listen();
};
find("give-up").onclick = jobs.cancel;
find("resume").onclick = jobs.resume;
find("empty-queue").onclick = jobs.emptyQueue;
find("dismiss").onclick = dismissProblems;

find("choose").onclick = () => find("file").click();
find("file").onchange = ({ target }) => {
  jobs.addFiles(target.files);
  target.value = ""; // Or the same file could not be chosen twice.
};

document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.querySelector(".drop-target").ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  jobs.addFiles(event.dataTransfer.files);
};

find("key-form").onsubmit = (event) => {
  event.preventDefault();
  tryKey(find("key").value);
};

find("enter-captions").onclick = () => showOnlyCaptions(true);
find("start-captions").onclick = jobs.listen;
find("leave-captions").onclick = leaveCaptions;
document.onkeydown = ({ key }) => {
  if (key === "Escape" && document.documentElement.classList.contains("captions")) leaveCaptions();
};

find("clear").onclick = () => {
  if (confirm("Delete every transcript that this browser keeps?")) keepingFocus(Transcript.deleteAll);
};
addEventListener("pagehide", saveNow);
addEventListener("beforeunload", (event) => {
  if (!saveNow() || jobs.hasWork()) event.preventDefault();
});

addEventListener("hashchange", ({ oldURL }) => followAddress(oldURL));

watchTerms(followTerms);
watchOptions();
showStoredLinks();
showStoredTranscripts();
jobs.reportDroppedFiles();
fitNewest(find("transcripts"));
keepFocusClearOf(document.querySelector(".problems"));
followAddress();
