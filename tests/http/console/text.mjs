/** @file Keys, values and headers are shown as the text that they are, and each key can be reached. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { append, cli, eventually, perform, says, shows, visit } from "./stage.mjs";

/** @import {Stage} from "./stage.mjs" */

const MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)<\\script>';
const NAMES = [" a ", "#?&=+", "%2F%zz", ".", "..", MARKUP, "__proto__", "a\u202eb"];
const NUMBERS = '{"id":9007199254740993123,"price":78000.10,"e":1e400}';
const HUGE = `${"é".repeat(100_000)}end`;
/** Each value, and how its line begins. */
const VALUES = [
  [{ value: MARKUP, headers: { "<b>": [MARKUP, null, "", { base64: "/w==" }] } }, MARKUP],
  [{ value: "a\u0000\u001b[1m\n\u202eb\u200b" }, "a\\x00\\x1b[1m\\n\\u{202e}b\\u{200b}"],
  [{ value: NUMBERS }, NUMBERS],
  [{ value: null }, "null"],
  [{ value: "" }, "empty"],
  [{ value: "null" }, "null"],
  [{ value_base64: "/wBB" }, "binary ff 00 41"],
  [{ value: HUGE }, `cut${"é".repeat(200)}…`],
];

/** @param {Stage} stage */
async function checkValues({ page }) {
  await shows(page, ".record .brief", VALUES.map(([, line]) => line).reverse());
  await shows(page, ".brief .tag", ["cut", "binary", "empty", "null"]);
  for (const summary of await page.locator("summary").all()) await summary.click();
  await says(page, ".details", /Cut: this is the start of 200,003 bytes/);
  await says(
    page,
    ".value",
    /{\n {2}"id": 9007199254740993123,\n {2}"price": 78000.10,\n {2}"e": 1e400\n}/,
  );
  await shows(page, ".details li", [
    `<b>: ${MARKUP}`,
    "<b>: null",
    "<b>: empty",
    `<b>: 0000  ${"ff".padEnd(47)}  ·`,
  ]);
  await says(page, ".details", new RegExp(cli("read", "odd/values", "--limit", "1")[0].time));
  assert.equal(await page.locator("main :is(img, script, b)").count(), 0);
}

/** @param {Stage} stage */
async function valuesStayText(stage) {
  const { page } = stage;
  await visit(page, "keys/odd/values");
  await says(page, ".state", /^live/);
  append(VALUES.map(([record]) => ({ key: "odd/values", ...record })));
  await checkValues(stage);
  await page.getByRole("link", { name: "History" }).click();
  await page.getByRole("region", { name: "History" }).waitFor();
  await checkValues(stage);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByText("Download").first().click(),
  ]);
  assert.equal(readFileSync(await download.path(), "utf8"), HUGE);
}

/** @param {Stage} stage */
async function everyKeyCanBeReached({ page }) {
  append([
    ...NAMES.map((name, place) => ({ key: `../${name}`, value: `#${place}` })),
    { key: "..", value: "top" },
  ]);
  await visit(page, "topics");
  await page.getByRole("link", { name: "..", exact: true }).click();
  await says(page, ".tile", /^Records9$/m);
  await page.getByRole("link", { name: "Browse its keys" }).click();
  await shows(page, ".record .brief", ["top"]);
  await shows(
    page,
    ".children .text",
    NAMES.map((name) => name.replace("\u202e", "\\u{202e}")),
  );
  for (const place of NAMES.keys()) {
    await page.locator(".children a").nth(place).click();
    await shows(page, ".record .brief", [`#${place}`]);
    await page.goBack();
    await shows(page, ".record .brief", ["top"]);
  }
  await page.keyboard.press("/");
  await page.keyboard.type("../%2F%zz\n");
  await shows(page, ".record .brief", ["#2"]);
  await page.reload();
  await page.getByRole("link", { name: "Live" }).click();
  await says(page, ".state", /^live/);
  cli("append", "../%2F%zz", "again");
  await shows(page, ".record .brief", ["again"]);
  await visit(page, "keys/a//b");
  await says(page, ".failure", /empty level/);
}

/** @param {Stage} stage */
async function longListsArePaged({ page }) {
  append(
    Array.from({ length: 120 }, (_, number) =>
      [`many/${100 + number}/x`, "many"].map((key) => ({ key, value: "v" })),
    ).flat(),
  );
  const versions = (newest, count) =>
    Array.from({ length: count }, (_, back) => `v${newest - back}`);
  await visit(page, "keys/many");
  await shows(page, ".version", versions(120, 50));
  await page.getByRole("link", { name: "Older" }).click();
  await shows(page, ".version", versions(70, 50));
  await page.getByRole("link", { name: "Next page" }).click();
  await shows(
    page,
    ".children .text",
    Array.from({ length: 20 }, (_, number) => String(200 + number)),
  );
  await page.getByLabel("Names that start with").fill("21");
  await page.keyboard.press("Enter");
  await eventually(async () => assert.equal(await page.locator(".children a").count(), 10));
}

/** @param {Stage} stage */
async function aNarrowWindowNeedsNoScrollingSideways({ page }) {
  await page.setViewportSize({ width: 360, height: 700 });
  for (const [address, loaded] of [
    ["", ".line"],
    ["topics", "td"],
    ["keys/odd/values", ".record"],
    ["keys/..", ".leaf"],
  ]) {
    await visit(page, address);
    await page.locator(loaded).first().waitFor({ state: "attached" });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, address);
  }
}

await perform(
  valuesStayText,
  everyKeyCanBeReached,
  longListsArePaged,
  aNarrowWindowNeedsNoScrollingSideways,
);
