/** @file What the server's counters say about each second. They are kept whichever view is open. */

/** @import {Stats} from "./replies.js" */

/** The longest span that a chart shows. */
export const KEPT_SECONDS = 900;
/** The counters that become rates. A tenant is told only some. */
const COUNTERS = [
  "records_appended",
  "records_read",
  "records_delivered",
  "records_acked",
  "attempts_failed",
  "bytes_appended",
  "bytes_logged",
  "bytes_written",
  "device_bytes_read",
  "cpu_nanos",
];

/**
 * What happened up to `time`, since the sample before. Where that cannot be known, it is empty.
 * @typedef {object} Sample
 * @property {number} time in milliseconds, by the server's clock
 * @property {Record<string, number | undefined>} rates per second
 * @property {Record<string, number[] | undefined>} latencies how many fell into each bucket
 */

/**
 * @param {Stats | null} before
 * @param {Stats} now
 * @returns {Sample}
 */
export function between(before, now) {
  const unknown = { time: Date.parse(now.time), rates: {}, latencies: {} };
  if (!before) return unknown;
  const seconds = (unknown.time - Date.parse(before.time)) / 1000;
  const rise = (later = "0", earlier = "0") => Number(BigInt(later) - BigInt(earlier));
  const rates = Object.fromEntries(
    COUNTERS.filter((name) => name in now.figures).map((name) => [
      name,
      rise(now.figures[name], before.figures[name]) / seconds,
    ]),
  );
  const latencies = Object.fromEntries(
    Object.entries(now.latencies).map(([name, { counts }]) => [
      name,
      counts.map((count, bucket) => rise(count, before.latencies[name]?.counts[bucket])),
    ]),
  );
  // A counter that has fallen means a restart, after which no difference says anything.
  const isSound = [...Object.values(rates), ...Object.values(latencies).flat()].every(
    (it) => it >= 0,
  );
  return seconds > 0 && isSound ? { time: unknown.time, rates, latencies } : unknown;
}

/**
 * The lowest bound that `share` of the latencies are within: `Infinity` beyond the last, and
 * nothing if there were none.
 * @param {number[] | undefined} counts
 * @param {string[]} bounds
 * @param {number} share
 * @returns {number | undefined}
 */
export function percentile(counts = [], bounds, share) {
  const wanted = share * counts.reduce((sum, count) => sum + count, 0);
  let seen = 0;
  const bucket = counts.findIndex((count) => (seen += count) >= wanted && count > 0);
  return bucket < 0 ? undefined : Number(bounds[bucket] ?? Infinity);
}

/** The samples of the last minutes. It fires `change` with each. */
export class Figures extends EventTarget {
  /** @type {Sample[]} */
  samples = [];
  /** @type {Stats | null} */
  latest = null;
  #isBroken = false;

  /** @param {Stats} stats */
  take(stats) {
    const sample = between(this.#isBroken ? null : this.latest, stats);
    const isRecent = (/** @type {Sample} */ { time }) =>
      time < sample.time && sample.time - time <= KEPT_SECONDS * 1000;
    this.samples = [...this.samples.filter(isRecent), sample];
    [this.latest, this.#isBroken] = [stats, false];
    this.dispatchEvent(new Event("change"));
  }

  /** The server was out of reach, so it may have restarted and counted past where it was. */
  interrupt() {
    this.#isBroken = true;
  }
}
