/** @file The boxes that views are made of, and how they say that they are empty or have failed. */

import { addressOf } from "./address.js";
import { Problem } from "./api.js";
import { el, patch } from "./dom.js";
import { repeat, sleep } from "./schedule.js";
import { shown } from "./text.js";

/** @import {Content} from "./dom.js" */
/** @import {Place} from "./address.js" */
/** @import {Fact} from "./replies.js" */

const REFRESH_MS = 1000;

/**
 * @param {unknown} error
 * @returns {HTMLElement}
 */
export function failure(error) {
  const { status, message } = Problem.of(error);
  const text = shown(message.charAt(0).toUpperCase() + message.slice(1), "prose");
  return el("p", status === 403 ? { class: "empty" } : { class: "failure", role: "alert" }, text);
}

/**
 * @param {string} sentence
 * @param {string} [command] what to do about it
 * @returns {HTMLElement}
 */
export const empty = (sentence, command) =>
  el("p", { class: "empty" }, sentence, command && el("code", {}, command));

/**
 * @param {string} label
 * @param {Content} figure
 * @param {string} [look]
 * @returns {HTMLElement}
 */
export const tile = (label, figure, look = "") =>
  el("div", { class: `tile ${look}` }, el("dt", {}, label), el("dd", {}, figure));

/**
 * Settings and figures, under the names that the command line gives them.
 * @param {Record<string, Fact>} facts
 * @param {string[]} leftOut
 * @returns {HTMLElement}
 */
export function factList(facts, leftOut) {
  const rows = Object.entries(facts)
    .filter(([name]) => !leftOut.includes(name))
    .map(([name, fact]) => {
      const value =
        fact === null ? el("span", { class: "faint" }, "–") : shown([fact].flat().join(" and "));
      return el("div", {}, el("dt", {}, name.replaceAll("_", " ")), el("dd", {}, value));
    });
  return el("dl", { class: "facts" }, ...rows);
}

/**
 * Links to the first page and the next, where there are those.
 * @param {Place} place
 * @param {string} option the one that says where a page starts
 * @param {string | null | undefined} next
 * @param {[string, string]} [labels]
 * @returns {Content}
 */
export function pager(
  { section, name, options },
  option,
  next,
  labels = ["First page", "Next page"],
) {
  const to = (/** @type {string | null} */ from) => ({
    href: addressOf(section, name, { ...options, [option]: from }),
  });
  const links = [
    options[option] && el("a", to(null), labels[0]),
    next && el("a", to(next), labels[1]),
  ];
  return links.some(Boolean) && el("nav", { class: "pager", "aria-label": "Pages" }, ...links);
}

/** A titled box whose content comes from the server. */
export class Panel {
  #fault = el("div");
  #body = el("div", {}, el("p", { class: "empty" }, "Loading…"));
  #loads = 0;
  #shownLoad = 0;

  /**
   * @param {string} title
   * @param {Content[]} tools
   */
  constructor(title, ...tools) {
    const head = el("div", { class: "head" }, el("h2", {}, title), ...tools);
    this.element = el(
      "section",
      { class: "panel", "aria-label": title },
      head,
      this.#fault,
      this.#body,
    );
  }

  /** @param {Content[]} content */
  show(...content) {
    // A table that is here already must not be taken out, or it would lose the focus.
    const [first, ...rest] = content;
    if (!first || first !== this.#body.firstChild)
      this.#body.replaceChildren(first || el("div"), el("div"));
    patch(/** @type {Element} */ (this.#body.lastElementChild), ...rest);
  }

  /**
   * Shows what `draw` makes of the answer, or the failure. What it had stays while the server is lost.
   * @template T
   * @param {Promise<T>} asked
   * @param {(answer: T) => Content[]} draw
   * @returns {Promise<boolean>} whether asking again may help
   */
  async load(asked, draw) {
    const turn = (this.#loads += 1);
    try {
      const answer = await asked;
      // A refresh from before a change may be answered after the one that follows it.
      if (turn < this.#shownLoad) return false;
      this.#shownLoad = turn;
      this.show(...draw(answer));
      patch(this.#fault);
      return false;
    } catch (error) {
      const { isPassing } = Problem.of(error);
      if (!isPassing || this.#shownLoad === 0) this.show();
      patch(this.#fault, failure(error));
      return isPassing;
    }
  }

  /**
   * Loads once, as soon as the server answers.
   * @template T
   * @param {AbortSignal} signal
   * @param {() => Promise<T>} ask
   * @param {(answer: T) => Content[]} draw
   */
  async fill(signal, ask, draw) {
    while (!signal.aborted && (await this.load(ask(), draw))) await sleep(REFRESH_MS);
  }

  /**
   * Loads again and again.
   * @template T
   * @param {AbortSignal} signal
   * @param {() => Promise<T>} ask
   * @param {(answer: T) => Content[]} draw
   * @returns {() => Promise<unknown>} loads it at once
   */
  watch(signal, ask, draw) {
    const refresh = () => this.load(ask(), draw);
    repeat(REFRESH_MS, signal, refresh);
    return refresh;
  }
}
