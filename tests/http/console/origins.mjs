/** @file A page from another port of this machine can neither write nor read, nor frame the console. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";

import { cli, eventually, perform, shows, visit } from "./stage.mjs";

/** @import {Stage} from "./stage.mjs" */

const HOME = process.env.CONSOLE_URL;

/**
 * Runs in a page: the requests that a browser sends without asking the server first.
 * @param {string} home
 * @returns {Promise<string>} what it could read
 */
async function writeAndRead(home) {
  const post = (path, body) =>
    fetch(`${home}/v1/${path}`, { method: "POST", mode: "no-cors", body }).catch(() => {});
  await post("keys/notes/fetched", "v");
  await post("groups/billing/skip?key=notes/own");
  return fetch(`${home}/v1/history?key=notes/own`).then(
    (reply) => reply.text(),
    () => "",
  );
}

/** @type {() => [string[], number]} */
const state = () => [
  cli("keys", "notes/**").map(({ key }) => key),
  cli("group", "show", "billing")[0].dropped,
];

/** @param {Stage} stage */
async function anotherOriginGetsNothing({ page }) {
  cli("append", "notes/own", "private");
  cli("group", "create", "billing", "notes/**");
  const html = `<a href="${HOME}/#/topics">console</a><iframe name="frame"></iframe>
    <form method="post" enctype="text/plain" target="frame" action="${HOME}/v1/keys/notes/form"><button>send</button></form>`;
  const elsewhere = createServer((_, reply) =>
    reply.setHeader("content-type", "text/html").end(html),
  );
  await once(elsewhere.listen(0, "127.0.0.1"), "listening");
  const stranger = await page.context().newPage();
  await stranger.goto(`http://127.0.0.1:${elsewhere.address().port}/`);

  assert.equal(await stranger.evaluate(writeAndRead, HOME), "");
  const [posted] = await Promise.all([
    stranger.waitForResponse(/notes\/form/),
    stranger.getByText("send").click(),
  ]);
  assert.equal(posted.status(), 403);
  const follow = (url) =>
    new Promise((resolve) =>
      Object.assign(new EventSource(url), {
        onopen: () => resolve("open"),
        onerror: () => resolve("shut"),
      }),
    );
  assert.equal(await stranger.evaluate(follow, `${HOME}/v1/keys/notes/own`), "shut");
  assert.deepEqual(state(), [["notes/own"], 0]);

  const frame = (url) =>
    new Promise((onload) =>
      Object.assign(document.querySelector("iframe"), { onload: () => onload(), src: url }),
    );
  await stranger.evaluate(frame, `${HOME}/`);
  await eventually(async () =>
    assert.equal(await stranger.frames()[1].locator(".brand").count(), 0),
  );
  await stranger.getByText("console").click();
  await shows(stranger, "td.name", ["notes"]);
}

/**
 * It also shows that those requests would have worked.
 * @param {Stage} stage
 */
async function theConsolesOwnOriginGetsAll({ page }) {
  await visit(page, "");
  assert.match(await page.evaluate(writeAndRead, HOME), /private/);
  assert.deepEqual(state(), [["notes/fetched", "notes/own"], 1]);
}

/** @param {Stage} stage */
async function theBrowserRefusesMarkupFromAString({ page }) {
  const other = await page.context().newPage();
  await visit(other, "");
  await assert.rejects(
    other.evaluate(() => (document.body.innerHTML = "<p>")),
    /TrustedHTML/,
  );
}

await perform(
  anotherOriginGetsNothing,
  theConsolesOwnOriginGetsAll,
  theBrowserRefusesMarkupFromAString,
);
