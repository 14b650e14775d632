/**
 * @file Chromium and the command line, for the scripts that `mod.rs` runs.
 *
 * STRANDLOG names the binary, CONSOLE_URL its server's console, CONSOLE_TOOLS a folder in which
 * playwright-core is installed, and CHROMIUM the browser if that is not `chromium` on the PATH.
 */

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

/** @import {Page} from "playwright-core" */

/** Only a hang comes near it. */
const PATIENCE_MS = 60_000;

/** @type {(...words: string[]) => any[]} the lines that a command prints */
export const cli = (...words) => pipe("", ...words);

/**
 * @param {string | Buffer} input
 * @param {string[]} words
 * @returns {any[]}
 */
export function pipe(input, ...words) {
  const output = execFileSync(process.env.STRANDLOG, ["--json", ...words], {
    input,
    encoding: "utf8",
    maxBuffer: 64 << 20,
  });
  return output
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}

/** @type {(records: object[]) => unknown} */
export const append = (records) =>
  pipe(records.map((record) => JSON.stringify(record)).join("\n"), "import", "-");

/**
 * Starts a command that ends with this script at the latest.
 * @param {string[]} words
 * @returns {import("node:child_process").ChildProcess}
 */
export function background(...words) {
  const child = spawn(process.env.STRANDLOG, ["--json", ...words], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  process.prependOnceListener("exit", () => child.kill("SIGKILL"));
  return child;
}

/**
 * Has the test that runs this script stop or start the server.
 * @param {"stop" | "start"} wish
 */
export async function server(wish) {
  const answers = createInterface(process.stdin);
  console.log(wish);
  await once(answers, "line");
  answers.close();
}

/**
 * Runs `check` until it passes.
 * @param {() => unknown} check
 */
export async function eventually(check) {
  for (const began = Date.now(); ; await sleep(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() - began > PATIENCE_MS) throw error;
    }
  }
}

/** @type {(page: Page, selector: string, expected: string[]) => Promise<unknown>} */
export const shows = (page, selector, expected) =>
  eventually(async () =>
    assert.deepEqual(await page.locator(selector).allTextContents(), expected),
  );

/** @type {(page: Page, selector: string, expected: RegExp) => Promise<unknown>} */
export const says = (page, selector, expected) =>
  eventually(async () =>
    assert.match((await page.locator(selector).allTextContents()).join("\n"), expected),
  );

/** @type {(page: Page, address: string) => Promise<unknown>} */
export const visit = (page, address) => page.goto(`${process.env.CONSOLE_URL}/#/${address}`);

/** @typedef {{page: Page, requests: string[], streams: Set<unknown>}} Stage */

/**
 * Runs `scenes` in order on one page. That must never throw, break its own policy, open a
 * dialog of the browser's, or ask another origin for anything.
 * @param {((stage: Stage) => Promise<unknown>)[]} scenes
 */
export async function perform(...scenes) {
  const { chromium } = createRequire(`${process.env.CONSOLE_TOOLS}/`)("playwright-core");
  const onPath = process.env.PATH.split(":")
    .map((folder) => `${folder}/chromium`)
    .find(existsSync);
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? onPath,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
  try {
    const page = await (
      await browser.newContext({ viewport: { width: 1280, height: 790 } })
    ).newPage();
    const [requests, streams, faults] = [[], new Set(), []];
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("request", (request) => {
      requests.push(request.url());
      if (request.headers().accept === "text/event-stream") streams.add(request);
    });
    for (const end of ["requestfinished", "requestfailed"])
      page.on(end, (request) => streams.delete(request));
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
    await page.exposeFunction("reportViolation", (directive) =>
      faults.push(`a violation of ${directive}`),
    );
    await page.addInitScript(() =>
      addEventListener("securitypolicyviolation", (event) =>
        window.reportViolation(event.violatedDirective),
      ),
    );
    for (const scene of scenes) {
      console.error(`scene: ${scene.name}`);
      await scene({ page, requests, streams }).finally(() => assert.deepEqual(faults, []));
    }
    assert.notEqual(requests.length, 0);
    assert.deepEqual(
      requests.filter((url) => new URL(url).origin !== process.env.CONSOLE_URL),
      [],
    );
  } finally {
    await browser.close();
  }
  console.log("done");
  process.exit();
}
