/** @file The nodes of a cluster, and their shards. */

import { ask } from "../api.js";
import { el, patch } from "../dom.js";
import { count } from "../format.js";
import { Panel, tile } from "../panel.js";
import { Table } from "../table.js";
import { shown } from "../text.js";

/** @import {Visit} from "../main.js" */
/** @import {Cluster, ClusterNode, Digits} from "../replies.js" */
/** @import {Column} from "../table.js" */

/**
 * @param {Digits[]} shards in order
 * @returns {string} like `0–3, 7`
 */
function runs(shards) {
  /** @type {[number, number][]} */
  const found = [];
  for (const shard of shards.map(Number)) {
    const last = found.at(-1);
    if (last && last[1] === shard - 1) last[1] = shard;
    else found.push([shard, shard]);
  }
  return found.map(([from, to]) => (from === to ? `${from}` : `${from}–${to}`)).join(", ") || "–";
}

/** @type {Column<ClusterNode>[]} */
const COLUMNS = [
  ["Node", "name", ({ address }) => shown(address)],
  ["State", "", ({ state }) => shown(state.replace("_", " "))],
  ["Shards", "figure", ({ shards }) => count(shards.length)],
  ["At most", "figure", ({ max_shards }) => count(max_shards)],
  ["Which", "", ({ shards }) => runs(shards)],
  ["Release", "", ({ version }) => shown(version)],
  ["HTTP", "", ({ http }) => (http === null ? "–" : shown(http))],
  ["Kafka", "", ({ kafka }) => (kafka === null ? "–" : shown(kafka))],
];

/**
 * @param {Cluster} cluster
 * @returns {string[]} what is wrong with it
 */
const troubles = ({ trouble, unowned, nodes }) => [
  ...(trouble === null ? [] : [`This may be out of date: ${trouble}`]),
  ...(unowned.length === 0 ? [] : [`No node has these shards: ${runs(unowned)}`]),
  ...nodes.flatMap(({ address, failures }) =>
    Object.entries(failures).map(([shard, why]) => `${address} cannot open shard ${shard}: ${why}`),
  ),
];

/**
 * @param {Visit} visit
 * @returns {Node[]}
 */
export function clusterView({ signal }) {
  const [panel, headline] = [new Panel("Nodes"), el("dl", { class: "tiles" })];
  const table = new Table((node) => node.address, COLUMNS);
  /** @type {() => Promise<Cluster>} */
  const load = () => ask("cluster", { signal });
  panel.watch(signal, load, (cluster) => {
    patch(
      headline,
      tile("Nodes", count(cluster.nodes.length)),
      tile("Shards", count(cluster.shards)),
      tile("Unowned", count(cluster.unowned.length), cluster.unowned.length > 0 ? "bad" : ""),
      tile("Lease", cluster.lease ?? "–"),
    );
    return [
      table.of(cluster.nodes),
      ...troubles(cluster).map((text) => el("p", { class: "failure" }, shown(text, "prose"))),
      el("p", { class: "empty" }, "As ", shown(cluster.node), " has last heard."),
    ];
  });
  return [el("h1", {}, "Cluster"), headline, panel.element];
}
