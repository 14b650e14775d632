/** @file Topics, with their settings and sizes. */

import { addressOf } from "../address.js";
import { ask, list, segment } from "../api.js";
import { el, patch } from "../dom.js";
import { count, size } from "../format.js";
import { Panel, empty, factList, pager, tile } from "../panel.js";
import { Table } from "../table.js";
import { link, shown } from "../text.js";

/** @import {Visit} from "../main.js" */
/** @import {Topic} from "../replies.js" */
/** @import {Column} from "../table.js" */

const PAGE = 50;

/** @type {(digits: string | null, write: (digits: string) => string) => string} */
const ifKnown = (digits, write) => (digits === null ? "–" : write(digits));

/**
 * @param {Topic} topic
 * @returns {string}
 */
function retention({ retain_for, retain_bytes, keep_last }) {
  const limits = [
    retain_for,
    retain_bytes && size(retain_bytes),
    keep_last && `last ${count(keep_last)}`,
  ];
  return limits.filter(Boolean).join(", ") || "all";
}

/**
 * A page of topics.
 * @param {Visit} visit
 * @param {string} section where a topic's name leads
 * @returns {HTMLElement}
 */
export function topicList({ place, signal }, section) {
  /** @type {Column<Topic>[]} */
  const columns = [
    ["Topic", "name", ({ name }) => link(addressOf(section, name), name)],
    ["Records", "figure", ({ records }) => ifKnown(records, count)],
    ["Size", "figure", ({ bytes }) => ifKnown(bytes, size)],
    ["Order", "", ({ order }) => order],
    ["Durability", "", (it) => it.durability + (it.accept_loss ? ", accepts loss" : "")],
    ["Keeps", "", retention],
    ["Schema", "", ({ schema }) => (schema === null ? "–" : shown(schema))],
  ];
  const [panel, table] = [new Panel("Topics"), new Table((topic) => topic.name, columns)];
  const query = { after: place.options.after, limit: PAGE + 1, usage: "true" };
  /** @type {() => Promise<Topic[]>} */
  const load = () => list("topics", { query, signal });
  panel.watch(signal, load, (topics) => [
    topics.length > 0
      ? table.of(topics.slice(0, PAGE))
      : empty(
          "No topics here. One appears with its first record:",
          "strandlog append orders/bid/42 created",
        ),
    pager(place, "after", topics[PAGE] && topics[PAGE - 1].name),
  ]);
  return panel.element;
}

/**
 * @param {Visit} visit
 * @returns {Node[]}
 */
export const topicsView = (visit) => [el("h1", {}, "Topics"), topicList(visit, "topics")];

/**
 * @param {Visit} visit
 * @returns {Node[]}
 */
export function topicView({ place: { name }, signal }) {
  const [panel, headline, facts] = [new Panel("Settings"), el("dl", { class: "tiles" }), el("div")];
  /** @type {() => Promise<Topic>} */
  const load = () => ask(`topics/${segment(name)}`, { signal });
  panel.watch(signal, load, (topic) => {
    patch(
      headline,
      tile("Records", ifKnown(topic.records, count)),
      tile("Size", ifKnown(topic.bytes, size)),
      tile("Kept for groups", ifKnown(topic.kept_for_groups, count)),
      topic.records_not_in_store !== null &&
        tile("Not in the store", count(topic.records_not_in_store)),
    );
    const inTiles = ["records", "bytes", "kept_for_groups", "records_not_in_store"];
    patch(facts, factList(topic, ["name", ...inTiles]));
    return [facts];
  });
  const heading = el(
    "h1",
    {},
    el("a", { href: addressOf("topics") }, "Topics"),
    " / ",
    shown(name),
  );
  const browse = el("a", { class: "button", href: addressOf("keys", name) }, "Browse its keys");
  return [el("div", { class: "title" }, heading, browse), headline, panel.element];
}
