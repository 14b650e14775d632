/** @file A table that is refreshed in place, so that a row keeps its focus and its selection. */

import { el, patch } from "./dom.js";

/** @import {Content} from "./dom.js" */

/**
 * @template T
 * @typedef {[title: string, look: string, cell: (item: T) => Content]} Column
 */

/** @template T */
export class Table {
  #body = el("tbody");
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #columns;
  #idOf;
  #element;

  /**
   * @param {(item: T) => string} idOf
   * @param {Column<T>[]} columns
   */
  constructor(idOf, columns) {
    const titles = columns.map(([title, look]) => el("th", { scope: "col", class: look }, title));
    const table = el("table", {}, el("thead", {}, el("tr", {}, ...titles)), this.#body);
    this.#idOf = idOf;
    this.#columns = columns;
    this.#element = el("div", { class: "scroller" }, table);
  }

  /**
   * @param {T[]} items
   * @returns {HTMLElement} the same one each time
   */
  of(items) {
    const rows = new Map();
    for (const item of items) {
      const row = this.#rows.get(this.#idOf(item)) ?? el("tr");
      patch(
        row,
        ...this.#columns.map(([title, look, cell]) =>
          el("td", { class: look, "data-title": title }, cell(item)),
        ),
      );
      rows.set(this.#idOf(item), row);
    }
    for (const [id, row] of this.#rows) if (!rows.has(id)) row.remove();
    let next = this.#body.firstChild;
    for (const row of rows.values()) {
      if (row === next) next = row.nextSibling;
      else this.#body.insertBefore(row, next);
    }
    this.#rows = rows;
    return this.#element;
  }
}
