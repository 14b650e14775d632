/**
 * @file A pattern's live records, newest first.
 *
 * It keeps a fixed number of them. Under a flood it takes a sample of each second, so that it stays
 * current and costs the server little. Otherwise it misses none, also across a lost connection.
 */

import { Problem, segment } from "../api.js";
import { button, el, patch } from "../dom.js";
import { events } from "../events.js";
import { parse } from "../exact.js";
import { countOf } from "../format.js";
import { Panel, empty, failure } from "../panel.js";
import { VALUE_BYTES, cut, gapLine, recordLine } from "../record.js";
import { sleep, until } from "../schedule.js";

/** @import {Fields} from "../events.js" */

const LINES = 200;
const PAINT_MS = 200;
/** What it takes in one second before it skips the rest. */
const [FLOOD_RECORDS, FLOOD_CHARACTERS] = [20_000, 32 << 20];

class Tail extends EventTarget {
  /** @type {(() => HTMLElement)[]} what makes the lines that have come since the last paint */
  #fresh = [];
  #lines = el("div", { class: "records" });
  #footer = el("div");
  #state = el("span", { class: "state pill faint" }, "connecting");
  #count = el("span", { class: "faint" });
  #pause = button("Pause", () => this.#setPaused(!this.#isPaused));
  #isPaused = false;
  #seen = 0;
  /** @type {string | undefined} the id of the last event */
  #cursor;
  #stream = new AbortController();

  /**
   * @param {AbortSignal} signal
   * @param {HTMLElement} [tabs]
   */
  constructor(signal, tabs) {
    super();
    this.panel = new Panel("Live tail", this.#count, this.#state, this.#pause, tabs);
    this.panel.show(el("div", {}, this.#lines, this.#footer));
    // A record that is being read must not scroll away.
    for (const touch of ["pointerdown", "click"])
      this.#lines.addEventListener(touch, () => this.#setPaused(true));
    // A browser has only six connections for all of its tabs.
    document.addEventListener("visibilitychange", () => this.#reconsider(), { signal });
    const painter = setInterval(() => this.#paint(), PAINT_MS);
    signal.addEventListener("abort", () => clearInterval(painter));
  }

  /**
   * @param {string[]} patterns it follows the first that is valid and allowed
   * @param {AbortSignal} signal
   */
  async run([pattern, ...others], signal) {
    while (!signal.aborted) {
      if (this.#isPaused || document.hidden) {
        await until(this, "change", signal);
        continue;
      }
      this.#stream = new AbortController();
      const [second, stopped] = [sleep(1000), AbortSignal.any([signal, this.#stream.signal])];
      const problem = await this.#follow(pattern, stopped).catch(Problem.of);
      if (stopped.aborted) continue;
      if (problem?.status === 410)
        this.#restart(`Records may be missing here: ${problem.message}.`);
      else if (problem?.isPassing || problem?.status === 429) this.#say("reconnecting", "warning");
      else if (problem && others.length > 0 && this.#cursor === undefined)
        return void this.run(others, signal);
      else if (problem) return this.#fail(problem);
      await second;
    }
  }

  /**
   * Takes events until the stream fails, or until there are too many.
   * @param {string} pattern
   * @param {AbortSignal} signal
   * @returns {Promise<Problem | null>}
   */
  async #follow(pattern, signal) {
    const terms = {
      query: { since: "now" },
      headers: { "last-event-id": this.#cursor ?? "" },
      signal,
    };
    let [began, records, characters] = [performance.now(), 0, 0];
    let isCalm = this.#state.textContent !== "sampling";
    for await (const piece of events(`keys/${segment(pattern)}`, terms)) {
      if (performance.now() - began > 1000)
        [began, records, characters, isCalm] = [performance.now(), 0, 0, true];
      for (const fields of piece) {
        this.#take(fields);
        [records, characters] = [records + 1, characters + (fields.data?.length ?? 0)];
      }
      if (records > FLOOD_RECORDS || characters > FLOOD_CHARACTERS) {
        this.#restart("Too many records to show. Some are skipped here.");
        this.#say("sampling", "warning");
        return null;
      }
      if (isCalm && this.#cursor !== undefined) this.#say("live", "live");
    }
    return new Problem(503, "the stream has ended");
  }

  /** @param {Fields} fields */
  #take({ id, event, data }) {
    if (event === "problem" && data) {
      const { status, detail } = parse(data);
      throw new Problem(Number(status), detail);
    }
    this.#cursor = id ?? this.#cursor;
    if (event === "gap" && data) this.#add(() => gapLine(parse(data).gap.detail));
    if (event || !data) return;
    this.#seen += 1;
    // Most records of a busy stream are never painted, and so need no parsing.
    if (data.length <= VALUE_BYTES) this.#add(() => recordLine(parse(data), true));
    else this.#add(recordLine.bind(null, cut(parse(data)), true));
  }

  /** @param {() => HTMLElement} line */
  #add(line) {
    if (this.#fresh.push(line) > 2 * LINES) this.#fresh.splice(0, LINES);
  }

  /** @param {string} why the next stream begins at its own moment */
  #restart(why) {
    this.#cursor = undefined;
    this.#add(() => gapLine(why));
  }

  #paint() {
    if (this.#isPaused || this.#fresh.length === 0) return;
    this.#lines.prepend(
      ...this.#fresh
        .splice(0)
        .slice(-LINES)
        .reverse()
        .map((line) => line()),
    );
    while (this.#lines.children.length > LINES) this.#lines.lastChild?.remove();
    this.#count.textContent = countOf(this.#seen, "record");
    this.#footer.querySelector(".waits")?.remove();
  }

  /** @param {boolean} isPaused */
  #setPaused(isPaused) {
    if (this.#pause.hidden || isPaused === this.#isPaused) return;
    [this.#isPaused, this.#pause.textContent] = [isPaused, isPaused ? "Resume" : "Pause"];
    this.#say(isPaused ? "paused" : "connecting", "faint");
    this.#reconsider();
  }

  #reconsider() {
    this.#stream.abort();
    this.dispatchEvent(new Event("change"));
  }

  /**
   * @param {string} state
   * @param {string} look
   */
  #say(state, look) {
    if (state === this.#state.textContent) return;
    [this.#state.textContent, this.#state.className] = [state, `state pill ${look}`];
    if (state === "live" && !this.#lines.firstChild) {
      patch(
        this.#footer,
        el(
          "div",
          { class: "waits" },
          empty("Waiting for new records. Each appears here as it is appended."),
        ),
      );
    }
  }

  /** @param {Problem} problem */
  #fail(problem) {
    this.#say("ended", "faint");
    this.#pause.hidden = true;
    patch(this.#footer, failure(problem));
  }
}

/**
 * @param {string[]} patterns it follows the first that is valid and allowed
 * @param {AbortSignal} signal
 * @param {HTMLElement} [tabs]
 * @returns {HTMLElement}
 */
export function tailPanel(patterns, signal, tabs) {
  const tail = new Tail(signal, tabs);
  tail.run(patterns, signal);
  return tail.panel.element;
}
