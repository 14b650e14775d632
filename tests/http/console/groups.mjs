/** @file A stuck key shows its reason, and its buttons change the group. */

import assert from "node:assert/strict";
import { createInterface } from "node:readline";

import { append, background, cli, eventually, perform, says, shows, visit } from "./stage.mjs";

/** @import {Stage} from "./stage.mjs" */

const GROUP = "<i>#?%";
const [FIRST, SECOND] = ["orders/<svg onload=alert(1)>&version=9", "orders/.."];
const REASON = "<img src=x onerror=alert(2)>\u202e\u001b";

/** @type {(key: string) => [string, number | null]} */
function standing(key) {
  const [{ state, version }] = cli("group", "why", GROUP, key);
  return [state, version];
}

/** @param {Stage} stage */
async function aStuckKeyShowsItsReason({ page }) {
  cli("group", "create", GROUP, "orders/**", "--max-attempts", "1");
  append([FIRST, FIRST, FIRST, SECOND].map((key) => ({ key, value: "v" })));
  const consumer = background("consume", GROUP, "--manual");
  createInterface(consumer.stdout).on("line", (line) => {
    const { key, version } = JSON.parse(line);
    consumer.stdin.write(`${JSON.stringify({ op: "nack", key, version, reason: REASON })}\n`);
  });
  await visit(page, "groups");
  await says(page, "td .blocked", /^2$/);
  consumer.stdin.end();
  await page.getByRole("link", { name: GROUP }).click();
  await shows(page, "td.reason", Array(2).fill("<img src=x onerror=alert(2)>\\u{202e}\\x1b"));
  await says(page, ".tile", /^Lag4$[^]*^Consumers0$/m);
  assert.equal(await page.locator("main :is(img, svg, i)").count(), 0);
}

/** @param {Stage} stage */
async function aRefreshKeepsTheFocusAndRetryFreesOneKey({ page, requests }) {
  await page.getByRole("button", { name: `Retry ${SECOND}` }).focus();
  const refreshes = () => requests.filter((url) => url.includes("/stuck")).length;
  const before = refreshes();
  await eventually(() => assert.ok(refreshes() >= before + 2));
  await page.keyboard.press("Enter");
  await shows(page, "td.name", [FIRST]);
  assert.deepEqual([FIRST, SECOND].map(standing), [
    ["blocked", 1],
    ["ready", 1],
  ]);
}

/** @param {Stage} stage */
async function skipAsksFirst({ page }) {
  const skip = page.getByRole("button", { name: `Skip version 1 of ${FIRST}` });
  await skip.click();
  await shows(page, "dialog h2", [`Skip version 1 of ${FIRST}?`]);
  // The focus is on Cancel.
  await page.keyboard.press("Enter");
  await shows(page, "dialog", []);
  assert.deepEqual(standing(FIRST), ["blocked", 1]);
  await skip.click();
  await page.locator("dialog .danger").click();
  await says(page, ".empty", /No key is stuck/);
  assert.deepEqual(standing(FIRST), ["ready", 2]);
  assert.equal(cli("group", "show", GROUP)[0].dropped, 1);
}

/** @param {Stage} stage */
async function skipSparesAKeyThatHasMovedOn({ page }) {
  await page.getByLabel("Look up a key").fill(FIRST);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: `Skip version 2 of ${FIRST}` }).click();
  cli("group", "skip", GROUP, FIRST);
  await page.locator("dialog .danger").click();
  await says(page, ".notice .failure", /3/);
  assert.deepEqual(standing(FIRST), ["ready", 3]);
  cli("group", "delete", GROUP);
  await says(page, "main .failure", /no group/i);
}

await perform(
  aStuckKeyShowsItsReason,
  aRefreshKeepsTheFocusAndRetryFreesOneKey,
  skipAsksFirst,
  skipSparesAKeyThatHasMovedOn,
);
