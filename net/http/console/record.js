/** @file A record as one line, which opens to show the rest. */

import { addressOf } from "./address.js";
import { ask, segment } from "./api.js";
import { report } from "./dialog.js";
import { button, el } from "./dom.js";
import { countOf, instant } from "./format.js";
import { link, shown, start } from "./text.js";
import { brief, bytesOf, tag, whole } from "./value.js";

/** @import {Content} from "./dom.js" */
/** @import {HeaderValue, LogRecord} from "./replies.js" */

/** About how much of a value is kept and shown. Three bytes are four characters of base64. */
export const VALUE_BYTES = 3 * 5462;
/** A record's 64 KiB of headers may be tens of thousands of them. */
const HEADERS = 200;

/** @type {(record: LogRecord) => HeaderValue} */
const valueOf = ({ value, value_base64 }) =>
  value_base64 === undefined ? (value ?? null) : { base64: value_base64 };

/** @type {(value: HeaderValue) => Uint8Array<ArrayBuffer>} */
const contentOf = (value) =>
  value instanceof Object ? bytesOf(value.base64) : new TextEncoder().encode(value ?? "");

/**
 * Cuts a long value, as the server does for a key's history.
 * @param {LogRecord} record
 * @returns {LogRecord}
 */
export function cut(record) {
  const { value, value_base64: base64 } = record;
  if (value && value.length > VALUE_BYTES) {
    return {
      ...record,
      value: start(value, VALUE_BYTES),
      value_bytes: String(contentOf(value).length),
    };
  }
  if (base64 && base64.length > (VALUE_BYTES / 3) * 4) {
    const bytes = (base64.length / 4) * 3 - (base64.slice(-2).split("=").length - 1);
    return {
      ...record,
      value_base64: start(base64, (VALUE_BYTES / 3) * 4),
      value_bytes: String(bytes),
    };
  }
  return record;
}

/**
 * Has the browser save the whole value.
 * @param {LogRecord} record
 * @returns {Promise<Content[]>}
 */
async function download({ key, version, time }) {
  /** @type {LogRecord | undefined} */
  const found = await ask(`keys/${segment(key)}`, { query: { "from-version": version, limit: 1 } });
  if (found?.version !== version || found.time !== time)
    return [`Version ${version} has been removed.`];
  const content = contentOf(valueOf(found));
  const file = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href: file, download: `value-${version}.bin` }).click();
  setTimeout(() => URL.revokeObjectURL(file), 60_000);
  return [`Downloading ${countOf(content.length, "byte")}.`];
}

/**
 * @param {LogRecord} record
 * @returns {HTMLElement}
 */
function details(record) {
  /** @type {(name: Content, ...content: Content[]) => HTMLElement} */
  const row = (name, ...content) => el("div", {}, el("dt", {}, name), el("dd", {}, ...content));
  const headers = Object.entries(record.headers).flatMap(([name, values]) =>
    [values].flat().map((value) => ({ name, value })),
  );
  const headerRows = headers
    .slice(0, HEADERS)
    .map(({ name, value }) =>
      el(
        "li",
        {},
        shown(name, "field"),
        ": ",
        typeof value === "string" && value ? shown(value) : whole(value),
      ),
    );
  const bytes = countOf(record.value_bytes ?? contentOf(valueOf(record)).length, "byte");
  return el(
    "dl",
    { class: "details" },
    row("key", link(addressOf("keys", record.key, { view: "history" }), record.key)),
    row("time", record.time),
    record.event_time && row("event time", record.event_time),
    record.seq && row("seq", record.seq),
    record.schema && row("schema", shown(record.schema)),
    headers.length > 0 &&
      row(
        "headers",
        el("ul", {}, ...headerRows),
        headers.length > HEADERS && `and ${headers.length - HEADERS} more`,
      ),
    row("value", el("div", { class: "value" }, whole(valueOf(record)))),
    valueOf(record) !== null &&
      row(
        "size",
        record.value_bytes
          ? el("span", { class: "warning" }, `Cut: this is the start of ${bytes}. `)
          : `${bytes} `,
        button("Download", () => report(() => download(record))),
      ),
  );
}

/**
 * @param {LogRecord} record
 * @param {boolean} isOfMany whether other keys' records stand beside it, all from a moment ago
 * @returns {HTMLDetailsElement}
 */
export function recordLine(record, isOfMany) {
  const summary = el(
    "summary",
    {},
    el("time", { class: "faint" }, instant(record.time).slice(isOfMany ? 11 : 0)),
    isOfMany && el("span", { class: "key" }, shown(record.key)),
    el("span", { class: "version" }, `v${record.version}`),
    el(
      "span",
      { class: "brief" },
      record.snapshot && tag("snapshot"),
      record.value_bytes && tag("cut"),
      brief(valueOf(record)),
    ),
  );
  const line = el("details", { class: "record" }, summary);
  line.addEventListener("toggle", () => line.append(details(record)), { once: true });
  return line;
}

/**
 * A line between records, which says that some are missing there.
 * @param {string} sentence
 * @returns {HTMLElement}
 */
export const gapLine = (sentence) => el("p", { class: "gap" }, shown(sentence, "prose"));
