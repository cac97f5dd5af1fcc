// A talk's server-sent events. Not EventSource, which gives up at an error status, such as a proxy's during a restart,
// hides what the status was, and never notices a connection that has gone silent.
const RETRY_MS = 2000;
const DEAD_MS = 50_000; // The server sends a comment when it has nothing to say.

/** Calls `onEvent(name, data, id)`, and `onLost(status, message)` before each new try, until `signal` aborts. */
export async function follow(url, { onOpen, onEvent, onLost }, signal) {
  let lastId;
  while (!signal.aborted) {
    const attempt = new AbortController();
    const cancel = () => attempt.abort();
    signal.addEventListener("abort", cancel);
    let watchdog;
    const noteLife = () => {
      clearTimeout(watchdog);
      watchdog = setTimeout(cancel, DEAD_MS);
    };
    let refusal = [];
    try {
      noteLife();
      const headers = lastId ? { "Last-Event-ID": lastId } : {};
      const response = await fetch(url, { headers, cache: "no-store", signal: attempt.signal });
      if (response.ok) {
        onOpen();
        for await (const { event, data, id } of eventsOf(response.body, noteLife)) {
          if (signal.aborted) break;
          if (data) onEvent(event, JSON.parse(data), id);
          lastId = id ?? lastId;
        }
      } else {
        refusal = [response.status];
        refusal.push((await response.json()).error.message);
      }
    } catch (error) {
      console.debug(error); // Whatever broke the connection, the cure is another.
    }
    clearTimeout(watchdog);
    signal.removeEventListener("abort", cancel);
    cancel();
    if (signal.aborted) return;
    onLost(...refusal);
    // A whole audience loses its server at once, and must not come back at once.
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS * (0.5 + Math.random())));
  }
}

/** The server ends its lines with a line feed, and gives each event's data on one. */
async function* eventsOf(body, onChunk) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    onChunk();
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) yield Object.fromEntries(block.split("\n").map((line) => line.split(/: ?(.*)/s, 2)));
  }
}
