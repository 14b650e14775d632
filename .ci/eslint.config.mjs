/** @file The rules for all JavaScript. The packages are where console.sh has put them. */

import { createRequire } from "node:module";

const tool = createRequire(`${process.env.CONSOLE_TOOLS}/`);
const globals = tool("globals");

export default [
  tool("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "no-eval": "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: ["net/http/console/**"], languageOptions: { globals: globals.node } },
  // The console's tests have functions that run in the page.
  { files: ["net/http/console/**", "tests/http/console/**"], languageOptions: { globals: globals.browser } },
];
