/** @file One group: its lag, its settings, and its stuck keys with what can be done about them. */

import { addressOf } from "../address.js";
import { ask, list, segment } from "../api.js";
import { confirm, report } from "../dialog.js";
import { button, el, form, patch } from "../dom.js";
import { age, count, countOf, instant } from "../format.js";
import { Panel, empty, factList, tile } from "../panel.js";
import { Table } from "../table.js";
import { link, plain, shown } from "../text.js";
import { lag } from "./groups.js";

/** @import {Visit} from "../main.js" */
/** @import {Group, KeyStatus} from "../replies.js" */
/** @import {Column} from "../table.js" */

const STUCK = 100;
/** A key that a consumer has held for this long is listed too. */
const HELD = "30s";
const IN_TILES = ["in_flight", "waiting_keys", "blocked_keys", "consumers", "oldest_age_seconds"];

/**
 * @param {Group} group
 * @returns {HTMLElement[]}
 */
const tiles = (group) => [
  tile("Lag", count(lag(group))),
  tile("Oldest owed", age(group.oldest_age_seconds)),
  tile("In flight", count(group.in_flight)),
  tile("Waiting keys", count(group.waiting_keys), group.waiting_keys === "0" ? "" : "warning"),
  tile("Blocked keys", count(group.blocked_keys), group.blocked_keys === "0" ? "" : "bad"),
  tile("Consumers", count(group.consumers)),
];

/**
 * @param {(pattern: string) => unknown} retry
 * @param {(key: string, version: string) => unknown} skip
 * @returns {Column<KeyStatus>[]}
 */
function columns(retry, skip) {
  /** @type {(status: KeyStatus) => HTMLElement} */
  const actions = ({ key, state, version }) =>
    el(
      "div",
      { class: "choices" },
      ["waiting", "blocked"].includes(state) &&
        button("Retry", () => retry(key), { "aria-label": `Retry ${plain(key)}` }),
      version &&
        button("Skip", () => skip(key, version), {
          "aria-label": `Skip version ${version} of ${plain(key)}`,
        }),
    );
  /** @type {(status: KeyStatus) => string} */
  const record = ({ key, version }) =>
    addressOf("keys", key, { view: "history", before: version && String(BigInt(version) + 1n) });
  /** @type {(status: KeyStatus) => HTMLElement} */
  const state = ({ state, retry_at }) =>
    el(
      "span",
      { class: `pill ${state}`, title: retry_at && `until ${instant(retry_at)} UTC` },
      state.replace("_", " "),
    );
  return [
    ["Key", "name", (status) => link(record(status), status.key)],
    ["State", "", state],
    ["Version", "figure", ({ version }) => version ?? "–"],
    ["Attempts", "figure", ({ attempts }) => count(attempts)],
    ["Behind", "figure", ({ behind }) => count(behind)],
    ["Age", "figure", ({ age_seconds }) => age(age_seconds)],
    ["Reason", "reason", ({ reason }) => (reason ? shown(reason, "lines") : "–")],
    ["Actions", "figure actions", actions],
  ];
}

/**
 * @param {Visit} visit
 * @returns {Node[]}
 */
export function groupView({ place: { name, options }, signal }) {
  const path = `groups/${segment(name)}`;
  let pattern = "";
  const refresh = () => Promise.all([refreshKeys(), refreshGroup()]);

  const retry = async (/** @type {string} */ keys) => {
    await report(async () => {
      /** @type {{retried: string}} */
      const { retried } = await ask(`${path}/retry`, { method: "POST", query: { pattern: keys } });
      return [`Retrying ${countOf(retried, "key")}.`];
    });
    await refresh();
  };
  // The version goes with the request, so a key that has moved on since loses no other record.
  const skip = async (/** @type {string} */ key, /** @type {string} */ version) => {
    const question = el("h2", {}, `Skip version ${version} of `, shown(key), "?");
    const effect = el(
      "p",
      {},
      "The group ",
      shown(name),
      " gives that record up, and goes on with the key's next one. The record stays in the log.",
    );
    if (!(await confirm(`Skip version ${version}`, signal, question, effect))) return;
    await report(async () => {
      await ask(`${path}/skip`, { method: "POST", query: { key, version } });
      return [`Skipped version ${version} of `, shown(key), "."];
    });
    await refresh();
  };

  const sought = el("input", {
    type: "search",
    "aria-label": "Look up a key",
    placeholder: "Look up a key",
    value: options.key,
    spellcheck: "false",
  });
  const lookUp = form(
    () => (location.hash = addressOf("groups", name, { key: sought.value.toWellFormed() })),
    sought,
  );
  const retryAll = button("Retry all", () => retry(pattern), { disabled: true });
  const keys = options.key
    ? new Panel("One key", lookUp, el("a", { href: addressOf("groups", name) }, "All stuck keys"))
    : new Panel("Stuck keys", lookUp, retryAll);
  const table = new Table((status) => status.key, columns(retry, skip));
  /** @type {() => Promise<KeyStatus[]>} */
  const loadKeys = () =>
    options.key
      ? list(`${path}/why`, { query: { key: options.key }, signal })
      : list(`${path}/stuck`, { query: { "older-than": HELD, limit: STUCK + 1 }, signal });
  const refreshKeys = keys.watch(signal, loadKeys, (stuck) => [
    stuck.length > 0
      ? table.of(stuck.slice(0, STUCK))
      : empty("No key is stuck. One that fails is listed here with its reason."),
    stuck.length > STUCK &&
      empty(
        `These are the oldest ${STUCK}. Look up any other, or list all:`,
        "strandlog group stuck NAME",
      ),
  ]);

  const [about, headline, facts] = [
    new Panel("Settings and counters"),
    el("dl", { class: "tiles" }),
    el("div"),
  ];
  /** @type {() => Promise<Group>} */
  const loadGroup = () => ask(path, { signal });
  const refreshGroup = about.watch(signal, loadGroup, (group) => {
    pattern = group.pattern;
    retryAll.disabled = group.waiting_keys === "0" && group.blocked_keys === "0";
    patch(headline, ...tiles(group));
    patch(facts, factList(group, ["name", ...IN_TILES]));
    return [facts];
  });

  const heading = el(
    "h1",
    {},
    el("a", { href: addressOf("groups") }, "Groups"),
    " / ",
    shown(name),
  );
  return [heading, headline, keys.element, about.element];
}
