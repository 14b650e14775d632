/** @file The charts and the tail follow the server, also through a flood and a restart. */

import assert from "node:assert/strict";

import { append, cli, eventually, perform, says, server, shows, visit } from "./stage.mjs";

/** @import {Stage} from "./stage.mjs" */

/** @param {Stage} stage */
async function anEmptyServerSaysWhatToDo({ page }) {
  await visit(page, "topics");
  await says(page, ".empty", /strandlog append/);
  await page.getByRole("link", { name: "Overview" }).click();
  await says(page, ".empty", /strandlog group create/);
}

/** @param {Stage} stage */
async function theChartsMove({ page }) {
  const [throughput, latency] = ["Throughput in records", "Latency"].map(
    (name) => `[aria-label="${name}"]`,
  );
  const heights = async (chart) =>
    new Set((await page.locator(`${chart} path.hue-0`).getAttribute("d")).match(/ [\d.]+/g));
  await says(page, `${throughput} li.hue-0`, /^appended0\/s$/);
  assert.equal((await heights(throughput)).size, 1);
  assert.equal((await heights(latency)).size, 0);
  append(Array.from({ length: 500 }, (_, number) => ({ key: `warm/${number}`, value: "x" })));
  await says(page, ".tile", /^Records500$/m);
  await eventually(async () =>
    assert.ok((await heights(throughput)).size > 1 && (await heights(latency)).size > 0),
  );
}

/** @param {Stage} stage */
async function percentilesAreOfTheLastSecond({ page }) {
  const found = await page.evaluate(async () => {
    const { between, percentile } = await import("/console/figures.js");
    const at = (second, appended, counts) => ({
      time: `2026-01-01T00:00:0${second}.000000000Z`,
      figures: { records_appended: appended },
      latencies: { append: { counts } },
    });
    const before = at(0, "9007199254740993", ["1000000", "0", "0"]);
    const { rates, latencies } = between(before, at(2, "9007199254740996", ["1000050", "49", "1"]));
    const shares = [0.5, 0.99, 0.999].map((share) =>
      percentile(latencies.append, ["25", "50"], share),
    );
    return [rates, shares, between(before, at(2, "5", ["5", "0", "0"])).rates];
  });
  assert.deepEqual(found, [{ records_appended: 1.5 }, [25, 50, Infinity], {}]);
}

/** @param {Stage} stage */
async function theTailIsLive({ page }) {
  cli("append", "quotes/a", "old");
  await visit(page, "keys/quotes");
  await says(page, ".state", /^live/);
  cli("append", "quotes/a", "one");
  cli("append", "warm/1", "elsewhere");
  await shows(page, ".record .brief", ["one"]);
  await page.getByRole("button", { name: "Pause" }).click();
  cli("append", "quotes/b", "two");
  await page.getByRole("button", { name: "Resume" }).click();
  await shows(page, ".record .brief", ["two", "one"]);
}

/** @param {Stage} stage */
async function aRestartIsNoticedAndLosesNothing({ page }) {
  await server("stop");
  await page.locator("#lost").waitFor();
  // The page stays cut off until the record is there, so it can only get that by its cursor.
  await page.context().setOffline(true);
  await server("start");
  cli("append", "quotes/a", "three");
  await page.context().setOffline(false);
  await shows(page, ".record .brief", ["three", "two", "one"]);
  await page.locator("#lost").waitFor({ state: "hidden" });
}

/** @param {Stage} stage */
async function aFloodTakesNoMoreRoom({ page }) {
  // With its clock held, all of them come in one second, however slow this machine is.
  await page.evaluate(() => (performance.now = () => 0));
  append(
    Array.from({ length: 20_100 }, (_, number) => ({ key: "quotes/a", value: String(number) })),
  );
  await says(page, ".gap", /Some are skipped here/);
  await page.evaluate(() => delete performance.now);
  await eventually(async () => {
    cli("append", "quotes/a", "calm");
    assert.equal(await page.locator(".record .brief").first().textContent(), "calm");
  });
  assert.equal(await page.locator(".records > *").count(), 200);
}

/** @param {Stage} stage */
async function leavingEndsTheStream({ page, streams }) {
  assert.equal(streams.size, 1);
  await page.getByRole("link", { name: "Overview" }).click();
  await eventually(() => assert.equal(streams.size, 0));
  // The line is broken where the counters began anew.
  await eventually(async () => {
    const path = await page
      .locator('[aria-label="Throughput in records"] path.hue-0')
      .getAttribute("d");
    assert.ok(path.match(/M/g).length >= 2 && !path.includes("-"), path);
  });
}

await perform(
  anEmptyServerSaysWhatToDo,
  theChartsMove,
  percentilesAreOfTheLastSecond,
  theTailIsLive,
  aRestartIsNoticedAndLosesNothing,
  aFloodTakesNoMoreRoom,
  leavingEndsTheStream,
);
