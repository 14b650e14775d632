/** @file A value or a header's value on the screen. JSON is coloured, but its text is never changed. */

import { el } from "./dom.js";
import { tokens } from "./exact.js";
import { shown, start } from "./text.js";

/** @import {HeaderValue} from "./replies.js" */

/** The characters and the bytes of a value that fit on one line. */
const [LINE_CHARACTERS, LINE_BYTES] = [200, 24];
/** Deeper JSON is indented no further, or a run of brackets would fill the screen with spaces. */
const DEEPEST = 12;

/**
 * @param {string} base64
 * @returns {Uint8Array<ArrayBuffer>}
 */
export function bytesOf(base64) {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
}

/** @type {(bytes: Uint8Array) => string} */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @type {(word: string) => HTMLElement} */
export const tag = (word) => el("span", { class: "tag" }, word);

/**
 * @param {Uint8Array} bytes
 * @returns {string} sixteen to a line, in hex and in ASCII
 */
function dump(bytes) {
  const lines = Array.from({ length: Math.ceil(bytes.length / 16) }, (_, line) => {
    const row = bytes.subarray(16 * line, 16 * line + 16);
    const ascii = String.fromCharCode(...row).replace(/[^ -~]/g, "·");
    return `${(16 * line).toString(16).padStart(4, "0")}  ${hex(row).padEnd(47)}  ${ascii}`;
  });
  return lines.join("\n");
}

/**
 * @param {string} text
 * @returns {boolean} whether it is an object or an array
 */
function isJson(text) {
  try {
    return JSON.parse(text) instanceof Object;
  } catch {
    return false;
  }
}

/**
 * @param {string} text
 * @param {boolean} isIndented
 * @returns {HTMLElement}
 */
function coloured(text, isIndented) {
  const all = [...tokens(text)].filter((token) => !isIndented || token.kind !== "space");
  const made = el("span", { class: "text" });
  let depth = 0;
  all.forEach(({ kind, text }, place) => {
    const [before, after] = [all[place - 1]?.text, all[place + 1]?.text];
    const [hasOpened, closes] = [before === "{" || before === "[", text === "}" || text === "]"];
    depth += Number(hasOpened) - Number(closes);
    if (isIndented && (before === "," || hasOpened !== closes))
      made.append(`\n${"  ".repeat(Math.min(depth, DEEPEST))}`);
    if (isIndented && before === ":") made.append(" ");
    made.append(
      kind === "mark" ? text : shown(text, kind === "string" && after === ":" ? "field" : kind),
    );
  });
  made.classList.add("json");
  return made;
}

/**
 * @param {HeaderValue} value
 * @returns {HTMLElement} its start, on one line
 */
export function brief(value) {
  if (value === null || value === "") return tag(value === null ? "null" : "empty");
  if (typeof value !== "string") {
    const more = value.base64.length > (LINE_BYTES / 3) * 4;
    return el(
      "span",
      {},
      tag("binary"),
      ` ${hex(bytesOf(value.base64.slice(0, (LINE_BYTES / 3) * 4)))}`,
      more && " …",
    );
  }
  const line = start(value, LINE_CHARACTERS);
  return el(
    "span",
    {},
    /^[{[]/.test(line) ? coloured(line, false) : shown(line),
    line !== value && "…",
  );
}

/**
 * @param {HeaderValue} value
 * @returns {HTMLElement} all of it
 */
export function whole(value) {
  if (value === null || value === "") return brief(value);
  if (typeof value !== "string") return el("pre", {}, dump(bytesOf(value.base64)));
  return isJson(value) ? coloured(value, true) : shown(value, "lines");
}
