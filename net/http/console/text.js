/** @file Users' text, with all that is invisible or steers its neighbours spelled out. */

import { el } from "./dom.js";

/** Controls, marks of direction, characters without a glyph, and spaces other than the plain one. */
const UNSEEN = /((?:(?! )[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}])+)/u;
/** @type {Record<string, string | undefined>} */
const NAMES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/**
 * @param {string} run
 * @returns {string}
 */
function spell(run) {
  return Array.from(run, (character) => {
    const code = character.codePointAt(0) ?? 0;
    return (
      NAMES[character] ??
      (code < 0x80 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u{${code.toString(16)}}`)
    );
  }).join("");
}

/**
 * For a title or a label, which cannot have elements.
 * @param {string} text
 * @returns {string}
 */
export const plain = (text) =>
  text
    .split(UNSEEN)
    .map((part, place) => (place % 2 ? spell(part) : part))
    .join("");

/**
 * Right-to-left letters in it reorder nothing outside it. What is spelled out is marked, so that
 * it differs from the same characters typed.
 * @param {string} text
 * @param {string} [look] a class; with `lines`, a line feed also breaks the line
 * @returns {HTMLElement}
 */
export function shown(text, look = "") {
  const made = el("bdi", { dir: "ltr", class: `text ${look}`.trim() });
  text.split(UNSEEN).forEach((part, place) => {
    if (place % 2 === 0) return void (part && made.append(part));
    made.append(el("span", { class: "unseen" }, spell(part)));
    if (look === "lines" && part.includes("\n")) made.append(el("br"));
  });
  return made;
}

/**
 * @param {string} address
 * @param {string} text
 * @returns {HTMLAnchorElement}
 */
export const link = (address, text) => el("a", { href: address }, shown(text));

/**
 * The start of `text`, cut between characters. It is a copy, since a slice keeps the whole alive.
 * @param {string} text
 * @param {number} most
 * @returns {string}
 */
export function start(text, most) {
  return text.length <= most
    ? text
    : Array.from(text.slice(0, most).replace(/\p{Cs}$/u, "")).join("");
}
