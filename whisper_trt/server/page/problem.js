/** A failure that is fit to show: `title` says what happened, and `message` why, or what to do. */
export class Problem extends Error {
  constructor(title, message) {
    super(message);
    this.title = title;
  }
}

/** The same request may succeed later. */
export class Unavailable extends Problem {}

export class KeyNeeded extends Unavailable {}

/** The page itself has found that an option cannot be used with this server, as it now runs. */
export class OptionUnavailable extends Unavailable {}

/** One of the page's options must be changed. */
class BadOption extends Problem {}

export const failsAnyFile = (problem) => problem instanceof Unavailable || problem instanceof BadOption;

export class NotStored extends Problem {}

export class TimesNotStored extends Problem {}

/** A file gave no text, or not all of it, and trying again will not help. Its message names the file. */
export class FileFailed extends Problem {
  constructor(file, { title, message }) {
    super(title, message.startsWith(`${file.name} `) ? message : `${file.name}: ${message}`);
  }
}

const PASSING = {
  overloaded: "The server is full",
  shutting_down: "The server is shutting down",
  engine_stopped: "The server has failed",
  reader_stopped: "The server could not read the file",
  no_storage: "The server's disk is full",
  timeout: "The server stopped waiting",
  time_limit: "The server ended the stream",
  idle: "The server ended the stream",
};

// The page's labels, by the server's names for the options.
const LABELS = { hotwords: "Terms", language: "Language", task: "Translate to English", speakers: "Tell speakers apart" };

/** From one of the server's errors, where `param` is the option at fault. `title` is for those that have no other. */
export function problemFor({ code, message, param }, title) {
  if (code in PASSING) return new Unavailable(PASSING[code], message);
  if (!(param in LABELS)) return new Problem(title, message);
  const label = `“${LABELS[param]}”`;
  return new BadOption(`Check ${label}`, message.startsWith(param) ? label + message.slice(param.length) : message);
}
