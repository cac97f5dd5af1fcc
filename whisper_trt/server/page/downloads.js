// A transcript's ways out of the page. Each takes its record, with the partial among the segments and the names given.
import { oneLine } from "./labels.js";
import { element } from "./panel.js";
import { Problem, Unavailable } from "./problem.js";
import { writeTranscript } from "./server.js";

export async function download(format, transcript) {
  const text = format === "txt" ? plainText(transcript) : await writtenByServer(format, transcript);
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  element("a", { href, download: `${transcript.stem}.${format}` }).click();
  URL.revokeObjectURL(href);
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

async function writtenByServer(format, transcript) {
  try {
    return await writeTranscript(format, transcript);
  } catch (problem) {
    if (problem.constructor !== Unavailable) throw problem;
    const advice = "It writes the subtitles, minutes, TSV and JSON. The text can be downloaded without it.";
    throw new Problem(problem.title, advice);
  }
}
