/** @file A cluster's nodes, and a topic that accepts loss. To "stop" cuts the node off from etcd. */

import { append, cli, perform, says, server, shows, visit } from "./stage.mjs";

/** @import {Stage} from "./stage.mjs" */

/** @param {Stage} stage */
async function aTopicShowsWhatTheStoreLacks({ page }) {
  cli("topic", "create", "t", "--durability", "disk", "--accept-loss");
  append(["t/a", "t/b"].map((key) => ({ key, value: "v" })));
  await visit(page, "topics");
  await shows(page, "td[data-title=Durability]", ["disk, accepts loss"]);
  await visit(page, "topics/t");
  await says(page, ".tile", /^Not in the store2$/m);
}

/** @param {Stage} stage */
async function theNodesFollowADrain({ page }) {
  await page.getByRole("link", { name: "Cluster" }).click();
  await shows(page, "td[data-title=Shards]", ["3", "3"]);
  await shows(page, ".tile", ["Nodes2", "Shards6", "Unowned0", "Lease30s"]);
  cli("cluster", "drain", await page.locator("td.name").first().textContent());
  await shows(page, "td[data-title=State]", ["draining", "serving"]);
  await shows(page, "td[data-title=Which]", ["–", "0–5"]);
}

/** @param {Stage} stage */
async function aNodeWithoutEtcdSaysSo({ page }) {
  await server("stop");
  await says(page, ".failure", /out of date.*etcd/);
}

await perform(aTopicShowsWhatTheStoreLacks, theNodesFollowADrain, aNodeWithoutEtcdSaysSo);
