/** @file The first screen: rates, latencies, and the groups that need a look. */

import { addressOf } from "../address.js";
import { Chart, bucketAxis, linearAxis } from "../chart.js";
import { el, patch } from "../dom.js";
import { KEPT_SECONDS, percentile } from "../figures.js";
import { count, latency, rate, size } from "../format.js";
import { Panel, empty, tile } from "../panel.js";
import { link } from "../text.js";
import { worstGroups } from "./groups.js";

/** @import {Line} from "../chart.js" */
/** @import {Content} from "../dom.js" */
/** @import {Sample} from "../figures.js" */
/** @import {Visit} from "../main.js" */
/** @import {Stats} from "../replies.js" */

const RECORDS = {
  records_appended: "appended",
  records_acked: "acked",
  records_read: "read",
  attempts_failed: "failed",
};
const BYTES = {
  bytes_appended: "appended",
  bytes_logged: "logged",
  bytes_written: "disk writes",
  device_bytes_read: "disk reads",
};
const PERCENTILES = { p50: 0.5, p99: 0.99, "p99.9": 0.999 };
const SPANS = { "1m": 60, "5m": 300, "15m": KEPT_SECONDS };
const REQUESTS = ["append", "ack", "call"];

/**
 * Links that set one option of the address.
 * @param {Visit} visit
 * @param {string} option
 * @param {string[]} choices the first is the default
 * @returns {[string, HTMLElement]} the one that is chosen, and the links
 */
function choice({ place }, option, choices) {
  const chosen = choices.find((it) => it === place.options[option]) ?? choices[0];
  const links = choices.map((it) => {
    const href = addressOf("overview", "", { ...place.options, [option]: it });
    return el("a", { href, "aria-current": it === chosen && "true" }, it);
  });
  return [chosen, el("nav", { class: "tabs", "aria-label": option }, ...links)];
}

/**
 * @param {Record<string, string>} counters and their labels
 * @param {Stats} stats
 * @returns {Line[]} for those that this token is told
 */
const rateLines = (counters, stats) =>
  Object.entries(counters)
    .filter(([name]) => name in stats.figures)
    .map(([name, label]) => ({ label, of: (sample) => sample.rates[name] }));

/**
 * @param {Stats} stats
 * @param {Sample} sample
 * @returns {Content[]}
 */
function tiles({ figures }, { rates }) {
  /** @type {(label: string, name: string, write: (perSecond: number) => string) => Content} */
  const flow = (label, name, write) =>
    name in figures && tile(label, rates[name] === undefined ? "–" : write(rates[name]));
  /** @type {(label: string, name: string, write?: (digits: string) => string) => Content} */
  const level = (label, name, write = count) =>
    name in figures && tile(label, write(figures[name]));
  const failed = figures.failed_shards ?? "0";
  return [
    failed !== "0" && tile("Failed shards", failed, "bad"),
    flow("Appended / s", "records_appended", (it) => count(Math.round(it))),
    flow("Delivered / s", "records_delivered", (it) => count(Math.round(it))),
    level("Records", "records"),
    level("Stored", "bytes_stored", size),
    level("Upload lag", "upload_lag_bytes", size),
    level("Connections", "connections"),
    flow("CPU", "cpu_nanos", (nanos) => `${Math.round(nanos / 1e7)}%`),
    level("Memory", "resident_bytes", size),
  ];
}

/**
 * A scoped token may see no figures, so it gets the places that it may go to.
 * @param {Visit} visit
 * @returns {HTMLElement}
 */
function scope({ server }) {
  const panel = new Panel("What this token may do");
  const entries = server.allows.map((allow) => {
    const [action, pattern] = allow.split(/:(.*)/s);
    const address =
      action === "read"
        ? addressOf("keys", pattern.replace(/\/\*\*$/, ""))
        : addressOf(action === "consume" ? "groups" : "topics");
    return el("div", {}, el("dt", {}, action), el("dd", {}, link(address, pattern)));
  });
  panel.show(
    el("dl", { class: "facts" }, ...entries),
    empty("The charts need a token that was made without --allow."),
  );
  return panel.element;
}

/**
 * @param {Visit} visit
 * @returns {Node[]}
 */
export function overview(visit) {
  const { server, figures, signal } = visit;
  if (server.role === "scoped") return [el("h1", {}, "Overview"), scope(visit), worstGroups(visit)];

  const [span, spans] = choice(visit, "span", Object.keys(SPANS));
  const [request, requests] = choice(visit, "request", REQUESTS);
  const seconds = SPANS[/** @type {keyof SPANS} */ (span)];
  const headline = el("dl", { class: "tiles" });
  const panels = [
    new Panel("Throughput in records"),
    new Panel("Latency", requests),
    new Panel("Throughput in bytes"),
  ];
  const records = new Chart("Records a second", linearAxis(1000, rate), signal);
  const bytes = new Chart("Bytes a second", linearAxis(1024, size), signal);
  /** @type {Chart | undefined} */
  let latencies;

  const draw = () => {
    const { latest: stats, samples } = figures;
    if (!stats) return;
    patch(headline, ...tiles(stats, samples[samples.length - 1]));
    records.show(rateLines(RECORDS, stats), samples, seconds);
    bytes.show(rateLines(BYTES, stats), samples, seconds);
    if (!(request in stats.latencies)) return;
    const bounds = stats.bounds_micros;
    latencies ??= new Chart(
      `Latency of each ${request}`,
      bucketAxis(Number(bounds.at(-1)), latency),
      signal,
    );
    panels[1].show(latencies.element);
    const lines = Object.entries(PERCENTILES).map(([label, share]) => ({
      label,
      of: (/** @type {Sample} */ sample) => percentile(sample.latencies[request], bounds, share),
    }));
    latencies.show(lines, samples, seconds);
  };
  panels[0].show(records.element);
  panels[2].show(bytes.element);
  if (server.role === "tenant")
    panels[1].show(
      empty("Latencies are of all tenants, so they need an admin or a monitor token."),
    );
  figures.addEventListener("change", draw, { signal });
  draw();

  const grid = el(
    "div",
    { class: "grid" },
    ...panels.map((panel) => panel.element),
    worstGroups(visit),
  );
  return [el("div", { class: "title" }, el("h1", {}, "Overview"), spans), headline, grid];
}
