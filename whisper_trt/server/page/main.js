import * as jobs from "./jobs.js";
import { clearProblems, find, showModel, showProblem } from "./panel.js";
import { fitNewest } from "./scrolling.js";
import { describeModel, useKey } from "./server.js";
import { forgetAll, loadRecords, saveNow } from "./storage.js";
import { pause } from "./stream.js";
import { Transcript } from "./transcript.js";

const GREETING_INTERVAL_MS = 3000;

// After the #, so that a key in the address is never sent in a request.
const asked = new URLSearchParams(location.hash.slice(1));
const askedOptions = { language: asked.get("language"), task: asked.get("task") ?? "transcribe" };

async function greetServer() {
  try {
    showModel(await describeModel());
    return true;
  } catch (error) {
    showProblem(error);
    return false;
  }
}

function showOnlyCaptions(isOn) {
  document.documentElement.classList.toggle("captions", isOn);
}

function leaveCaptions() {
  showOnlyCaptions(false);
  find("enter-captions").focus();
}

find("main-button").onclick = ({ detail: clicks }) => {
  const { state } = document.body.dataset;
  if (clicks > 1) return; // The first click has changed what the button does.
  if (state === "idle") jobs.listen();
  else if (state === "waiting") jobs.cancel();
  else jobs.stop();
};
find("give-up").onclick = jobs.cancel;
find("resume").onclick = jobs.resume;
find("empty-queue").onclick = jobs.emptyQueue;
find("dismiss").onclick = clearProblems;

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

find("key-form").onsubmit = async (event) => {
  event.preventDefault();
  useKey(find("key").value);
  clearProblems();
  if (await greetServer()) {
    find("key-form").hidden = true;
    find("main-button").focus();
    jobs.resume();
    if (asked.has("captions") && !jobs.isBusy()) jobs.listen(askedOptions);
  }
};

find("enter-captions").onclick = () => {
  showOnlyCaptions(true);
  if (!jobs.isBusy()) jobs.listen();
};
find("leave-captions").onclick = leaveCaptions;
document.onkeydown = ({ key }) => {
  if (key === "Escape" && document.documentElement.classList.contains("captions")) leaveCaptions();
};

find("clear").onclick = () => {
  if (!confirm("Delete every transcript that this browser keeps?")) return;
  forgetAll();
  find("transcripts").replaceChildren();
  find("main-button").focus();
};
addEventListener("pagehide", saveNow);
addEventListener("beforeunload", (event) => {
  if (!saveNow() || jobs.hasWork()) event.preventDefault();
});

for (const record of loadRecords()) new Transcript(record).show();
fitNewest(find("transcripts"));
useKey(asked.get("key") ?? "");
showOnlyCaptions(asked.has("captions"));
if (asked.has("captions")) {
  // OBS may be started before the server is.
  while (!(await greetServer()) && find("key-form").hidden) await pause(GREETING_INTERVAL_MS);
  if (find("key-form").hidden && !jobs.isBusy()) jobs.listen(askedOptions);
} else {
  await greetServer();
}
