/** @file Reads JSON without rounding: versions, sizes and prices have more digits than a double. */

/**
 * Where the string that opens at `start` ends, or the text's length if it is cut off.
 * A regular expression would overflow its stack on a value of some megabytes.
 * @param {string} text
 * @param {number} start
 * @returns {number}
 */
function endOfString(text, start) {
  for (let end = text.indexOf('"', start + 1); end >= 0; end = text.indexOf('"', end + 1)) {
    let slashes = 0;
    while (text[end - 1 - slashes] === "\\") slashes += 1;
    if (slashes % 2 === 0) return end + 1;
  }
  return text.length;
}

/** @typedef {{kind: "string" | "number" | "word" | "mark" | "space", text: string}} Token */

/**
 * Cuts JSON into tokens, which together are exactly `text`, also if it is malformed.
 * @param {string} text
 * @returns {Generator<Token>}
 */
export function* tokens(text) {
  const other = /(-?\d[\d.eE+-]*)|(\s+)|([{}[\]:,])|[^"\s{}[\]:,]+/y;
  for (let at = 0; at < text.length; ) {
    other.lastIndex = at;
    const found = other.exec(text);
    const end = found ? other.lastIndex : endOfString(text, at);
    const kind = !found
      ? "string"
      : found[1]
        ? "number"
        : found[2]
          ? "space"
          : found[3]
            ? "mark"
            : "word";
    yield { kind, text: text.slice(at, end) };
    at = end;
  }
}

/**
 * As `JSON.parse`, but each number comes as a string of its digits.
 * @param {string} text
 * @returns {any} what `replies.d.ts` says of its route
 */
export function parse(text) {
  let quoted = "";
  for (const token of tokens(text))
    quoted += token.kind === "number" ? `"${token.text}"` : token.text;
  return JSON.parse(quoted);
}
