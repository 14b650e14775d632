/** @file Asks before an action, and tells what came of one. */

import { button, byId, el } from "./dom.js";
import { failure } from "./panel.js";

/** @import {Content} from "./dom.js" */

const NOTICES = 3;
const NOTICE_MS = 6000;

/**
 * @param {string} action the label of the button that says yes
 * @param {AbortSignal} signal leaving the view says no
 * @param {Content[]} question
 * @returns {Promise<boolean>}
 */
export function confirm(action, signal, ...question) {
  /** @type {() => void} */
  const cancel = () => dialog.close();
  const choices = el(
    "div",
    { class: "choices" },
    button("Cancel", cancel, { autofocus: true }),
    button(action, () => dialog.close("yes"), { class: "danger" }),
  );
  /** @type {HTMLDialogElement} */
  const dialog = el("dialog", { "aria-label": action }, ...question, choices);
  signal.addEventListener("abort", cancel);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      signal.removeEventListener("abort", cancel);
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/**
 * Runs `action`, and tells what it says for a moment. A failure stays until it is dismissed.
 * @param {() => Promise<Content[]>} action
 */
export async function report(action) {
  const notice = el("div", { class: "notice" });
  try {
    notice.append(el("p", {}, ...(await action())));
    setTimeout(() => notice.remove(), NOTICE_MS);
  } catch (error) {
    notice.append(
      failure(error),
      button("Dismiss", () => notice.remove(), { class: "quiet" }),
    );
  }
  const notices = byId("notices");
  notices.append(notice);
  if (notices.children.length > NOTICES) notices.firstChild?.remove();
}
