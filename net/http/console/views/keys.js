/** @file The key hierarchy: one level's children, beside its history or its live records. */

import { addressOf } from "../address.js";
import { ask, list } from "../api.js";
import { button, el, form } from "../dom.js";
import { instant } from "../format.js";
import { Panel, empty, pager } from "../panel.js";
import { gapLine, recordLine } from "../record.js";
import { link, shown } from "../text.js";
import { tailPanel } from "./tail.js";
import { topicList } from "./topics.js";

/** @import {Place} from "../address.js" */
/** @import {Content} from "../dom.js" */
/** @import {Visit} from "../main.js" */
/** @import {Child, History} from "../replies.js" */

const [CHILDREN, VERSIONS] = [100, 50];

/**
 * @param {string} name
 * @returns {HTMLElement}
 */
function breadcrumbs(name) {
  const levels = name.split("/");
  const steps = levels.flatMap((level, place) => [
    " / ",
    place === levels.length - 1
      ? shown(level)
      : link(addressOf("keys", levels.slice(0, place + 1).join("/")), level),
  ]);
  return el("h1", {}, el("a", { href: addressOf("keys") }, "Keys"), ...steps);
}

/**
 * A prefix leads down a level. A key is picked where it stands, so that its neighbours stay at hand.
 * @param {Place} place
 * @param {Child} child
 * @returns {HTMLElement}
 */
function childLine({ name: parent, options }, child) {
  if ("gap" in child) return el("li", {}, gapLine(child.gap.detail));
  if ("prefix" in child) {
    const href = addressOf("keys", child.prefix.slice(0, -1), { view: "live" });
    const name = el(
      "span",
      {},
      shown(child.prefix.slice(parent.length + 1, -1)),
      el("span", { class: "faint" }, "/"),
    );
    return el("li", {}, el("a", { href, class: "branch" }, name));
  }
  const name = child.key.slice(parent.length + 1);
  const href = addressOf("keys", parent, {
    ...options,
    child: name,
    view: "history",
    before: null,
  });
  const about = el(
    "span",
    { class: "faint" },
    `v${child.version}  ${instant(child.time).slice(0, 19)}`,
  );
  return el(
    "li",
    {},
    el(
      "a",
      { href, class: "leaf", "aria-current": name === options.child && "true" },
      shown(name),
      about,
    ),
  );
}

/**
 * @param {Visit} visit
 * @returns {HTMLElement}
 */
function childrenPanel({ place, signal }) {
  const { name, options } = place;
  const start = el("input", {
    type: "search",
    "aria-label": "Names that start with",
    placeholder: "Starts with",
    value: options.starts,
    spellcheck: "false",
  });
  const filter = () =>
    (location.hash = addressOf("keys", name, {
      ...options,
      after: null,
      starts: start.value.toWellFormed(),
    }));
  const query = {
    key: name,
    "starts-with": options.starts,
    after: options.after,
    limit: CHILDREN + 1,
  };
  /** @type {() => Promise<Child[]>} */
  const load = () => list("children", { query, signal });
  /** @type {(lines: Child[]) => Content[]} */
  const draw = (lines) => {
    const paths = lines.flatMap((child) =>
      "gap" in child ? [] : "key" in child ? child.key : child.prefix,
    );
    const hasMore = paths.length > CHILDREN;
    const items = lines.slice(0, hasMore ? -1 : undefined).map((child) => childLine(place, child));
    return [
      items.length > 0
        ? el("ul", { class: "children" }, ...items)
        : empty(
            options.starts ? "No name here starts with that." : "No keys lie beneath this one.",
          ),
      pager(place, "after", hasMore ? paths[CHILDREN - 1] : null),
    ];
  };
  /** @type {() => Promise<void>} */
  const fill = () => panel.fill(signal, load, draw);
  const panel = new Panel(
    options.child ? "Siblings" : "Children",
    form(filter, start),
    button("Refresh", fill, { "aria-label": "Refresh the children" }),
  );
  fill().then(() => {
    const picked = panel.element.querySelector("[aria-current]");
    // The keyboard goes on from the link that it has just followed, unless it is elsewhere by now.
    if (picked instanceof HTMLElement && document.activeElement?.closest("form, .panel") === null)
      picked.focus();
  });
  return panel.element;
}

/**
 * @param {Visit} visit
 * @param {HTMLElement} tabs
 * @param {() => Promise<History>} load
 * @returns {HTMLElement}
 */
function historyPanel({ place, signal }, tabs, load) {
  /** @type {(history: History) => Content[]} */
  const draw = ({ version, removed, next, gaps, records }) => [
    version === "0"
      ? empty(
          "This key has no records of its own. Pick one of its children, or watch all of them under Live.",
        )
      : el(
          "div",
          { class: "records" },
          ...gaps.map(({ gap }) => gapLine(gap.detail)),
          ...records.map((record) => recordLine(record, false)),
        ),
    next === null &&
      removed !== "0" &&
      gapLine(`Versions up to ${removed} were removed by retention, a snapshot or a delete.`),
    pager(place, "before", next, ["Newest", "Older"]),
  ];
  /** @type {() => Promise<void>} */
  const fill = () => panel.fill(signal, load, draw);
  const panel = new Panel(
    "History",
    button("Refresh", fill, { "aria-label": "Refresh the history" }),
    tabs,
  );
  fill();
  return panel.element;
}

/**
 * @param {Visit} visit
 * @returns {Node[]}
 */
export function keysView(visit) {
  const { place, signal } = visit;
  const { options } = place;
  const name = options.child ? `${place.name}/${options.child}` : place.name;
  if (name === "") return [el("h1", {}, "Keys"), topicList(visit, "keys")];
  if (name.includes("*")) return [breadcrumbs(name), tailPanel([name], signal)];

  /** @type {(limit: number) => Promise<History>} */
  const history = (limit) =>
    ask("history", { query: { key: name, before: options.before, limit }, signal });
  /** @type {(view: string) => HTMLElement} */
  const recordsPanel = (view) => {
    const links = Object.entries({ history: "History", live: "Live" }).map(([it, label]) =>
      el(
        "a",
        {
          href: addressOf("keys", place.name, { ...options, view: it }),
          "aria-current": it === view && "true",
        },
        label,
      ),
    );
    const tabs = el("nav", { class: "tabs", "aria-label": "Records" }, ...links);
    if (view === "history") return historyPanel(visit, tabs, () => history(VERSIONS));
    // A token may be for just this key, and the longest keys leave no room for a wildcard.
    return tailPanel([`${name}/**`, name], signal, tabs);
  };

  const split = el("div", { class: "split" }, childrenPanel(visit));
  if (options.view) split.append(recordsPanel(options.view === "live" ? "live" : "history"));
  else {
    // Without a choice, a key shows its history, and a mere level what goes on beneath it.
    const view = history(1).then(
      ({ version }) => (version === "0" ? "live" : "history"),
      () => "live",
    );
    view.then((it) => signal.aborted || split.append(recordsPanel(it)));
  }
  return [breadcrumbs(name), split];
}
