/** @file Groups, and how far behind each is. */

import { addressOf } from "../address.js";
import { list } from "../api.js";
import { el } from "../dom.js";
import { age, count } from "../format.js";
import { Panel, empty, pager } from "../panel.js";
import { Table } from "../table.js";
import { link, shown } from "../text.js";

/** @import {Visit} from "../main.js" */
/** @import {Group} from "../replies.js" */
/** @import {Column} from "../table.js" */

const PAGE = 50;
/** The overview ranks the first of them by name, and shows the worst. */
const [RANKED, WORST] = [100, 6];

/** @type {(group: Group) => bigint} */
export const lag = (group) => BigInt(group.unacked) + BigInt(group.unread);

/** @type {(digits: string, look: string) => HTMLElement} */
const alarm = (digits, look) =>
  el("span", { class: digits === "0" ? "faint" : `pill ${look}` }, count(digits));

/** @type {Column<Group>[]} */
const COLUMNS = [
  ["Group", "name", ({ name }) => link(addressOf("groups", name), name)],
  ["Pattern", "faint", ({ pattern }) => shown(pattern)],
  ["Lag", "figure", (group) => count(lag(group))],
  ["Oldest", "figure", (group) => age(group.oldest_age_seconds)],
  ["Waiting", "figure", (group) => alarm(group.waiting_keys, "waiting")],
  ["Blocked", "figure", (group) => alarm(group.blocked_keys, "blocked")],
  ["In flight", "figure", (group) => count(group.in_flight)],
  ["Consumers", "figure", (group) => count(group.consumers)],
];

const none = () =>
  empty(
    "No groups here. A group is a durable subscription:",
    "strandlog group create billing 'orders/**'",
  );

/**
 * The groups with blocked keys, and then those furthest behind.
 * @param {Visit} visit
 * @returns {HTMLElement}
 */
export function worstGroups({ signal, server }) {
  const panel = new Panel(
    "Groups furthest behind",
    el("a", { href: addressOf("groups") }, "All groups"),
  );
  if (server.role === "monitor") {
    panel.show(empty("A monitor token sees figures, but no topics, keys or groups."));
    return panel.element;
  }
  const table = new Table((group) => group.name, COLUMNS.slice(0, 6));
  const isBlocked = (/** @type {Group} */ group) => Number(group.blocked_keys !== "0");
  /** @type {() => Promise<Group[]>} */
  const load = () => list("groups", { query: { limit: RANKED + 1 }, signal });
  panel.watch(signal, load, (groups) => {
    const ranked = groups
      .slice(0, RANKED)
      .sort((a, b) => isBlocked(b) - isBlocked(a) || Number(lag(b) - lag(a)));
    return [
      groups.length > 0 ? table.of(ranked.slice(0, WORST)) : none(),
      groups.length > RANKED && empty(`Of the first ${RANKED} groups by name.`),
    ];
  });
  return panel.element;
}

/**
 * @param {Visit} visit
 * @returns {Node[]}
 */
export function groupsView({ place, signal }) {
  const [panel, table] = [new Panel("Groups"), new Table((group) => group.name, COLUMNS)];
  /** @type {() => Promise<Group[]>} */
  const load = () =>
    list("groups", { query: { after: place.options.after, limit: PAGE + 1 }, signal });
  panel.watch(signal, load, (groups) => [
    groups.length > 0 ? table.of(groups.slice(0, PAGE)) : none(),
    pager(place, "after", groups[PAGE] && groups[PAGE - 1].name),
  ]);
  return [el("h1", {}, "Groups"), panel.element];
}
