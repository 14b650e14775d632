/** @file What is on the screen, as the part of the address after `#`, which no server sees. */

import { queryText } from "./api.js";

/** @import {Query} from "./api.js" */
/** @typedef {{section: string, name: string, options: Record<string, string | undefined>}} Place */

/**
 * @param {string} section
 * @param {string} [name] a topic, a group, a key or a pattern
 * @param {Query} [options]
 * @returns {string}
 */
export function addressOf(section, name = "", options = {}) {
  const levels = name === "" ? [] : name.toWellFormed().split("/").map(encodeURIComponent);
  return `#/${[section, ...levels].join("/")}${queryText(options)}`;
}

/**
 * @param {string} level
 * @returns {string} as it stands, if somebody typed a lone `%`
 */
function decode(level) {
  try {
    return decodeURIComponent(level);
  } catch {
    return level;
  }
}

/** @returns {Place} */
export function currentPlace() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...levels] = path.replace(/\/$/, "").split("/");
  const options = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { section: section || "overview", name: levels.map(decode).join("/"), options };
}
