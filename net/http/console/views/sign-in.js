/** @file Asks for a token. */

import { Problem, setToken } from "../api.js";
import { el, form, patch } from "../dom.js";
import { failure } from "../panel.js";

/**
 * @param {Problem | null} refusal of the last token
 * @param {() => unknown} enter
 * @returns {HTMLElement}
 */
export function signInView(refusal, enter) {
  // Without a name, it could not end up in an address even if the form were sent.
  const input = el("input", { id: "token", type: "password", autocomplete: "off", required: true });
  const fault = el("div", {}, refusal && failure(refusal));
  const submit = () => {
    const token = input.value.trim();
    // A header cannot hold any other character.
    if (!/^[!-~]{1,512}$/.test(token))
      return patch(fault, failure(new Problem(400, "a token is one word, and starts with slt_")));
    setToken(token);
    enter();
  };
  const help = el(
    "p",
    { class: "faint" },
    "The first token is in ",
    el("code", {}, "admin.token"),
    " in the server's data directory, and ",
    el("code", {}, "strandlog token create"),
    " makes more. Only this tab keeps it.",
  );
  const fields = [
    el("label", { for: "token" }, "Token"),
    input,
    fault,
    el("button", { class: "primary" }, "Sign in"),
  ];
  return el(
    "section",
    { class: "panel sign-in" },
    el("h1", {}, "Sign in"),
    form(submit, ...fields),
    help,
  );
}
