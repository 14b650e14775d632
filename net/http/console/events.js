/** @file Reads server-sent events from a `fetch`, which unlike `EventSource` can carry a token. */

import { noAnswer, open } from "./api.js";

/** @import {Terms} from "./api.js" */
/** @typedef {{id?: string, event?: string, data?: string}} Fields */

/** The server says something every ten seconds, so a longer silence is a dead connection. */
const SILENCE_MS = 25_000;

/**
 * Gives the events of each piece that arrives. Leaving the loop ends the request.
 * @param {string} path after `/v1/`
 * @param {Terms & {signal: AbortSignal}} terms
 * @returns {AsyncGenerator<Fields[]>}
 */
export async function* events(path, terms) {
  const over = new AbortController();
  let watchdog = setTimeout(() => over.abort(), SILENCE_MS);
  try {
    const headers = { ...terms.headers, accept: "text/event-stream" };
    const { body } = await open(path, {
      ...terms,
      headers,
      signal: AbortSignal.any([terms.signal, over.signal]),
    });
    const pieces = body?.pipeThrough(new TextDecoderStream()).getReader();
    /** @type {Record<string, string>} */
    let fields = {};
    let unfinished = "";
    while (pieces) {
      const { value: piece } = await pieces.read().catch(() => Promise.reject(noAnswer()));
      if (piece === undefined) return;
      clearTimeout(watchdog);
      watchdog = setTimeout(() => over.abort(), SILENCE_MS);
      const found = [];
      // Only the new piece is searched, since a line may have megabytes.
      const lines = piece.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) {
        const colon = line.indexOf(": ");
        if (colon > 0) fields[line.slice(0, colon)] = line.slice(colon + 2);
        if (line !== "") continue;
        found.push(fields);
        fields = {};
      }
      yield found;
    }
  } finally {
    clearTimeout(watchdog);
    over.abort();
  }
}
