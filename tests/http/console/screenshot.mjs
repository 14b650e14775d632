/**
 * @file Takes docs/console.png: starts a server of its own, and feeds it a made-up market for a minute.
 *
 *     STRANDLOG=target/release/strandlog CONSOLE_TOOLS=$PWD/target/services/console \
 *       node tests/http/console/screenshot.mjs docs/console.png
 */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { background, cli, perform, visit } from "./stage.mjs";

const SYMBOLS = [
  "ALDR",
  "BRCH",
  "CEDR",
  "ELMS",
  "FIRS",
  "HAZL",
  "LRCH",
  "MAPL",
  "OAKS",
  "PINE",
  "ROWN",
  "WILW",
];
const REFUSALS = {
  "orders/CEDR/7": "price 412.0050 is off the tick of 0.01",
  "orders/MAPL/21": "account 4471 is over its limit",
  "orders/PINE/3": "the clearing house timed out",
};

/** @type {(count: number) => number} */
const below = (count) => Math.floor(Math.random() * count);

async function serve() {
  const data = mkdtempSync("target/screenshot-");
  const flags = [
    "--data",
    data,
    "--listen",
    "127.0.0.1:0",
    "--http",
    "127.0.0.1:0",
    "--shards",
    "2",
  ];
  const server = spawn(process.env.STRANDLOG, ["serve", ...flags]);
  process.once("exit", () => {
    server.kill("SIGKILL");
    rmSync(data, { recursive: true, maxRetries: 5 });
  });
  createInterface(server.stderr).on("line", (line) => {
    process.env.CONSOLE_URL = line.match(/url=(http:\S+)/)?.[1] ?? process.env.CONSOLE_URL;
  });
  const [ready] = await once(createInterface(server.stdout), "line");
  process.env.STRANDLOG_SERVER = ready.split(" ").at(-1);
  await sleep(100);
}

/** Appends quotes, orders and fills at a pace that drifts, with a burst now and then. */
function trade() {
  const feed = background("import", "-");
  let [pace, burst] = [40, 0];
  setInterval(() => {
    pace = Math.min(70, Math.max(25, pace + below(3) - 1));
    burst = below(900) === 0 ? 60 : burst * 0.99;
    const lines = Array.from({ length: Math.round(pace + burst) }, () => {
      const [place, kind] = [below(SYMBOLS.length), below(20)];
      const [symbol, price] = [SYMBOLS[place], (40 + 31 * place + below(200) / 100).toFixed(2)];
      const key =
        kind < 13
          ? `quotes/${symbol}`
          : kind < 19
            ? `orders/${symbol}/${below(40)}`
            : `fills/${symbol}`;
      const value = `{"side":"${below(2) ? "buy" : "sell"}","price":${price},"size":${100 * (1 + below(9))}}`;
      return `${JSON.stringify({ key, value })}\n`;
    });
    if (!feed.stdin.writableNeedDrain) feed.stdin.write(lines.join(""));
  }, 10);
}

function consume() {
  for (const [group, pattern] of [
    ["pricing", "quotes/**"],
    ["positions", "fills/**"],
  ]) {
    cli("group", "create", group, pattern);
    background("consume", group).stdout.resume();
  }
  cli("group", "create", "end-of-day", "fills/**");
  cli("group", "create", "risk", "orders/**", "--max-attempts", "3");
  const risk = background("consume", "risk", "--manual");
  createInterface(risk.stdout).on("line", (line) => {
    const { key, version } = JSON.parse(line);
    const reason = version === 3 ? REFUSALS[key] : undefined;
    const delay = reason?.endsWith("timed out") ? "5m" : undefined;
    risk.stdin.write(
      `${JSON.stringify({ op: reason ? "nack" : "ack", key, version, reason, delay })}\n`,
    );
  });
  background("read", "orders/**", "--follow").stdout.resume();
}

await serve();
consume();
trade();
await perform(async function screenshot({ page }) {
  await page.emulateMedia({ colorScheme: "dark" });
  await visit(page, "");
  await sleep(63_000);
  await page.screenshot({ path: process.argv[2], fullPage: true });
});
