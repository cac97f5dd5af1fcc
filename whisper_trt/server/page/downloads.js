// A transcript's ways out of the page. Each takes its record, corrected and named, with the partial among the segments.
import { showProblem, withdrawProblem } from "./alerts.js";
import { oneLine } from "./labels.js";
import { element } from "./panel.js";
import { Problem, Unavailable } from "./problem.js";
import { writeTranscript } from "./server.js";

export async function download(format, transcript, layout) {
  withdrawProblem(download);
  try {
    const text = format === "txt" ? plainText(transcript) : await writeTranscript(format, transcript, layout);
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    element("a", { href, download: `${transcript.stem}.${format}` }).click();
    URL.revokeObjectURL(href);
  } catch (problem) {
    const advice = "It writes the subtitles, minutes, TSV and JSON. The text can be downloaded without it.";
    showProblem(problem.constructor === Unavailable ? new Problem(problem.title, advice) : problem, download);
  }
}

/** Not `navigator.clipboard`, which a server on plain HTTP does not get. */
export function copy(button, transcript) {
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", plainText(transcript));
    event.preventDefault();
  };
  button.textContent = document.execCommand("copy") ? "Copied" : "Blocked";
  document.oncopy = null;
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function plainText({ segments }) {
  return segments.map(({ speaker, text }) => `${speaker ? `${speaker}: ` : ""}${oneLine(text)}\n`).join("");
}
