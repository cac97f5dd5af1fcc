// What the page's address asks for. It is after the #, so that a key is never sent in a request.
import { Problem } from "./problem.js";

const DEFAULTS = { model: "", language: "", task: "transcribe", terms: "", sentences: "on" };
const CHOICES = { task: ["transcribe", "translate"], sentences: ["on", "off"] };

/** An option that only the `previous` address had goes back to its default. One that neither has is undefined. */
export function readAddress(current, previous = current) {
  const [asked, before] = [current, previous].map(fieldsOf);
  const option = (name) => (asked.has(name) || before.has(name) ? asked.get(name) || DEFAULTS[name] : undefined);
  const options = Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, option(name)]));
  for (const [name, choices] of Object.entries(CHOICES)) {
    if ([undefined, ...choices].includes(options[name])) continue;
    const reason = `Its ${name} must be ${choices.join(" or ")}, not “${options[name]}”.`;
    throw new Problem("The address cannot be used", reason);
  }
  return { wantsCaptions: asked.has("captions"), key: asked.get("key"), options };
}

/** Or going to the same address again would be no change, and so would do nothing. */
export function dropCaptionsFromAddress() {
  const url = new URL(location.href);
  const fields = url.hash.slice(1).split("&");
  url.hash = fields.filter((field) => field.split("=")[0] !== "captions").join("&");
  history.replaceState(null, "", url);
}

/** A + is itself, as in a key in Base64, and not a form's way to write a space. */
function fieldsOf(address) {
  return new URLSearchParams(new URL(address).hash.slice(1).replaceAll("+", "%2B"));
}
