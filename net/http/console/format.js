/** @file The server's figures in words. Counts keep every digit; rates, sizes and ages are rough. */

/**
 * @param {string | bigint | number} digits a whole number
 * @returns {string}
 */
export const count = (digits) => BigInt(digits).toLocaleString("en-US");

/**
 * @param {string | bigint | number} digits
 * @param {string} noun
 * @returns {string}
 */
export const countOf = (digits, noun) =>
  `${count(digits)} ${noun}${BigInt(digits) === 1n ? "" : "s"}`;

/**
 * @param {number} amount
 * @param {number} step
 * @param {string[]} units
 * @returns {string}
 */
function scaled(amount, step, units) {
  let unit = 0;
  for (; amount >= 999.5 && unit < units.length - 1; unit += 1) amount /= step;
  return `${Number(amount.toPrecision(3))}${units[unit]}`;
}

/** @type {(amount: number) => string} */
export const rate = (amount) =>
  scaled(amount < 10 ? Math.round(amount * 10) / 10 : amount, 1000, ["", "k", "M", "G"]);

/** @type {(bytes: number | string) => string} */
export const size = (bytes) =>
  scaled(Math.round(Number(bytes)), 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);

/** @type {(micros: number) => string} */
export const latency = (micros) => scaled(micros, 1000, [" µs", " ms", " s"]);

/**
 * @param {string | null} seconds
 * @returns {string}
 */
export function age(seconds) {
  if (seconds === null) return "–";
  const whole = Math.floor(Number(seconds));
  if (whole < 1) return "<1s";
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86_400) return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m`;
  return `${Math.floor(whole / 86_400)}d ${Math.floor(whole / 3600) % 24}h`;
}

/**
 * A time as the server wrote it, in UTC. A `Date` would lose its nanoseconds.
 * @param {string} time
 * @returns {string}
 */
export const instant = (time) => time.replace("T", " ").replace("Z", "");
