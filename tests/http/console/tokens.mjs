/** @file With `--auth` the console asks for a token, and shows what that one allows. */

import assert from "node:assert/strict";

import { cli, eventually, perform, says, shows, visit } from "./stage.mjs";

/** @import {Page} from "playwright-core" */
/** @import {Stage} from "./stage.mjs" */

/**
 * @param {Page} page
 * @param {string} token
 */
async function signIn(page, token) {
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
}

/**
 * @param {Page} page
 * @param {string[]} terms of `token create`
 * @returns {Promise<string>} the new token's id
 */
async function become(page, ...terms) {
  const [{ id, token }] = cli("token", "create", ...terms);
  await page.getByRole("link", { name: "Overview" }).click();
  await page.getByRole("button", { name: "Sign out" }).click();
  await signIn(page, token);
  return id;
}

/** @param {Stage} stage */
async function aDeepLinkOpensAfterSigningIn({ page }) {
  cli("append", "orders/bid/1", "first");
  cli("append", "secrets/1", "hidden");
  await visit(page, "keys/orders/bid/1");
  await signIn(page, "slt_wrong");
  await says(page, ".sign-in .failure", /token/);
  await signIn(page, ` ${process.env.STRANDLOG_TOKEN} `);
  await shows(page, ".record .brief", ["first"]);
  await page.reload();
  await shows(page, ".record .brief", ["first"]);
}

/** @param {Stage} stage */
async function aMonitorSeesOnlyFigures({ page }) {
  await become(page, "default", "--monitor");
  await says(page, ".empty", /A monitor token sees figures/);
  await says(page, ".legend", /p99/);
  await page.getByRole("link", { name: "Topics" }).click();
  await says(page, ".empty", /may only see figures/);
}

/** @param {Stage} stage */
async function aTenantSeesItsOwn({ page }) {
  cli("tenant", "create", "other");
  await become(page, "other");
  await says(page, ".empty", /Latencies are of all tenants/);
  await says(page, ".tile", /^Records0$/m);
}

/** @param {Stage} stage */
async function aScopedTokenWorksUntilItIsRevoked({ page, requests, streams }) {
  const id = await become(page, "default", "--allow", "read:orders/bid/**");
  await page.getByRole("link", { name: "Topics" }).click();
  await shows(page, "td.name", ["orders"]);
  await visit(page, "keys/secrets/1");
  await says(page, ".empty", /may not read[^]*may not read/);
  await page.getByRole("link", { name: "Overview" }).click();
  await page.getByRole("link", { name: "orders/bid/**" }).click();
  await shows(page, ".children .text", ["1"]);
  await says(page, ".state", /^live/);
  cli("append", "orders/bid/2", "second");
  await shows(page, ".record .brief", ["second"]);

  cli("token", "revoke", id);
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  await eventually(() => assert.equal(streams.size, 0));
  assert.deepEqual(
    await page.evaluate(() => [sessionStorage.length, localStorage.length, document.cookie]),
    [0, 0, ""],
  );
  assert.deepEqual(
    [...requests, page.url()].filter((url) => url.includes("slt_")),
    [],
  );
}

await perform(
  aDeepLinkOpensAfterSigningIn,
  aMonitorSeesOnlyFigures,
  aTenantSeesItsOwn,
  aScopedTokenWorksUntilItIsRevoked,
);
