// Addresses are relative, so that the page also works under a proxy's path prefix.
import { KeyNeeded, Problem, Unavailable, problemFor } from "./problem.js";

const SUBPROTOCOL = /^[\w!#$%&'*+.^`|~-]+$/;
const SENDABLE_KEY = /^[ -~]+$/; // In a header. Any other is left out, and so is refused as a wrong one is.
const PATIENCE_MS = 10_000;

let key = "";

export function useKey(typed) {
  key = typed.trim();
}

/** Each of them once, with the default first. */
export async function describeModels(signal) {
  const { data } = JSON.parse(await request("GET", "v1/models", { signal, timeout: PATIENCE_MS }));
  return data.filter(({ id, model }) => id === model);
}

/** By any of its names. The server would give the work of one that it lacks to its default. */
export async function hasModel(name, signal) {
  const answer = await request("GET", `v1/models/${encodeURIComponent(name)}`, { signal, timeout: PATIENCE_MS });
  return JSON.parse(answer).is_loaded;
}

/** Among much else, whether it has `speakers` and `talks`. */
export async function describeServer(signal) {
  return JSON.parse(await request("GET", "health", { signal, timeout: PATIENCE_MS }));
}

export function writeTranscript(format, { segments, duration, warnings, losses }, layout) {
  const body = JSON.stringify({ segments, duration, warnings, losses });
  return request("POST", `v1/subtitles?${new URLSearchParams({ format, ...layout })}`, { body, timeout: 6 * PATIENCE_MS });
}

/** Calls `onSent(share)` during the upload, and then `onEvent` with each of the server's events. */
export function transcribeFile(file, options, { signal, onSent, onEvent }) {
  const { model, language, task, splitChannels, terms, speakers, maxSpeakers } = options;
  const body = new FormData();
  body.set("timestamp_granularities[]", "word");
  if (model) body.set("model", model);
  if (terms) body.set("hotwords", terms);
  if (speakers) body.set("speakers", true);
  if (maxSpeakers) body.set("max_speakers", maxSpeakers);
  const fields = { stream: true, include: "progress", language: language ?? "", split_channels: splitChannels, file };
  for (const [name, value] of Object.entries(fields)) body.set(name, value);
  let read = 0;
  const onText = (text) => {
    for (let end; (end = text.indexOf("\n\n", read)) >= 0; read = end + 2) {
      if (text.startsWith("data: ", read)) onEvent(JSON.parse(text.slice(read + "data: ".length, end)));
    }
  };
  const path = task === "translate" ? "v1/audio/translations" : "v1/audio/transcriptions";
  return request("POST", path, { body, signal, onSent, onText, refusalTitle: "This file cannot be transcribed" });
}

export function openSocket(isShared) {
  const url = new URL(isShared ? "./?share=1" : ".", location.href); // A proxy sends it where its readers will go.
  url.protocol = url.protocol.replace("http", "ws");
  // A subprotocol stays out of proxies' logs, but cannot hold every character.
  if (SUBPROTOCOL.test(key)) return new WebSocket(url, ["bearer", key]);
  if (key) url.searchParams.set("token", key);
  return new WebSocket(url);
}

/** Not `fetch`, which cannot report an upload's progress. */
function request(method, path, details) {
  const { body, signal, timeout = 0, onSent, onText, refusalTitle } = details;
  const sentKey = key;
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const call = new XMLHttpRequest();
    call.open(method, path);
    call.timeout = timeout;
    if (SENDABLE_KEY.test(key)) call.setRequestHeader("Authorization", `Bearer ${key}`);
    if (onSent) call.upload.onprogress = ({ loaded, total }) => onSent(loaded / total);
    call.onprogress = () => call.status === 200 && onText?.(call.responseText);
    call.onload = () => {
      call.onprogress();
      if (call.status === 200) resolve(call.responseText);
      else if (call.status === 401 && key !== sentKey) resolve(request(method, path, details));
      else reject(refusal(call, refusalTitle));
    };
    const unreachable = new Unavailable("The server cannot be reached", "Check that it is running, then try again.");
    call.onerror = call.ontimeout = call.onabort = () => reject(signal?.reason ?? unreachable);
    signal?.addEventListener("abort", () => call.abort());
    call.send(body);
  });
}

function refusal(call, title = "The server could not do that") {
  const { status, responseText } = call;
  if (status === 401 && key) return new KeyNeeded("That API key was not accepted", "Check it and enter it again.");
  if (status === 401) return new KeyNeeded("This server needs an API key", "It is kept only while this page is open.");
  const error = call.getResponseHeader("Content-Type")?.includes("json") && JSON.parse(responseText).error;
  if (error) return problemFor(error, title);
  const reason = `It answered with HTTP status ${status}.`; // As a proxy does.
  if (status >= 500) return new Unavailable("The server cannot be reached", reason);
  return new Problem(title, reason);
}
