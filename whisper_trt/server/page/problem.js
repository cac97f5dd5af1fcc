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

/** From one of the server's error codes. `title` is for those that trying again will not cure. */
export function problemFor(code, message, title) {
  return code in PASSING ? new Unavailable(PASSING[code], message) : new Problem(title, message);
}
