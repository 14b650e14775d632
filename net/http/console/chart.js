/** @file Lines over time, in SVG. The legend has the newest values, or those under the pointer. */

import { el, patch, svg } from "./dom.js";

/** @import {Sample} from "./figures.js" */

/** @typedef {{label: string, of: (sample: Sample) => number | undefined}} Line */
/**
 * @typedef {object} Axis
 * @property {(values: number[]) => number[]} ticks rising, and around all of `values`
 * @property {(value: number) => number} scale
 * @property {(value: number) => string} tick
 * @property {(value: number) => string} reading
 * @property {boolean} isStepped whether values come in buckets
 */

const [HEIGHT, TOP, BOTTOM, RIGHT] = [200, 10, 22, 66];

/**
 * An axis from 0.
 * @param {number} base of the units that `tick` writes
 * @param {(value: number) => string} tick
 * @returns {Axis}
 */
export function linearAxis(base, tick) {
  const ticks = (/** @type {number[]} */ values) => {
    const least = Math.max(4, ...values) / 4;
    const unit = base ** Math.floor(Math.log(least) / Math.log(base));
    const step =
      unit * ([1, 2, 5, 10, 20, 50, 100, 200, 500].find((it) => it * unit >= least) ?? base);
    return Array.from({ length: Math.ceil((4 * least) / step) + 1 }, (_, place) => place * step);
  };
  return {
    ticks,
    scale: (value) => value,
    tick,
    reading: (value) => `${tick(value)}/s`,
    isStepped: false,
  };
}

/**
 * An axis in powers of ten, for the bounds of buckets.
 * @param {number} last the highest bound
 * @param {(value: number) => string} tick
 * @returns {Axis}
 */
export function bucketAxis(last, tick) {
  const scale = (/** @type {number} */ value) => Math.log10(Math.min(value, last));
  const ticks = (/** @type {number[]} */ values) => {
    const low = Math.ceil(Math.min(3, ...values.map(scale))) - 1;
    const high = Math.ceil(Math.max(low + 2, ...values.map(scale)));
    return Array.from({ length: high - low + 1 }, (_, place) => 10 ** (low + place));
  };
  const reading = (/** @type {number} */ value) =>
    value > last ? `> ${tick(last)}` : `≤ ${tick(value)}`;
  return { ticks, scale, tick, reading, isStepped: true };
}

/** @type {(millis: number) => string} */
const clock = (millis) => new Date(millis).toISOString().slice(11, 19);

export class Chart {
  #plot;
  #legend = el("ul", { class: "legend" });
  #axis;
  /** @type {{lines: Line[], samples: Sample[], seconds: number}} */
  #data = { lines: [], samples: [], seconds: 1 };
  /** @type {number | null} */
  #pointer = null;

  /**
   * @param {string} label
   * @param {Axis} axis
   * @param {AbortSignal} signal
   */
  constructor(label, axis, signal) {
    this.#axis = axis;
    this.#plot = svg("svg", { height: HEIGHT, role: "img", "aria-label": label });
    this.element = el("div", { class: "chart" }, this.#legend, this.#plot);
    const point = (/** @type {number | null} */ x) => {
      this.#pointer = x;
      this.#draw();
    };
    this.#plot.addEventListener("pointermove", (event) =>
      point(event.clientX - this.#plot.getBoundingClientRect().x),
    );
    this.#plot.addEventListener("pointerleave", () => point(null));
    const resizes = new ResizeObserver(() => this.#draw());
    resizes.observe(this.#plot);
    signal.addEventListener("abort", () => resizes.disconnect());
  }

  /**
   * @param {Line[]} lines
   * @param {Sample[]} samples
   * @param {number} seconds how many of the last it shows
   */
  show(lines, samples, seconds) {
    const end = samples.at(-1)?.time ?? 0;
    this.#data = {
      lines,
      samples: samples.filter(({ time }) => end - time <= seconds * 1000),
      seconds,
    };
    this.#draw();
  }

  #draw() {
    const [{ lines, samples, seconds }, axis, pointer] = [this.#data, this.#axis, this.#pointer];
    const [width, newest] = [this.#plot.clientWidth - RIGHT, samples.at(-1)];
    if (width <= 0 || !newest) return;
    const ticks = axis.ticks(
      lines.flatMap((line) => samples.flatMap((sample) => line.of(sample) ?? [])),
    );
    const [low, high] = [axis.scale(ticks[0]), axis.scale(ticks[ticks.length - 1])];
    const x = (/** @type {number} */ time) => width * (1 - (newest.time - time) / (seconds * 1000));
    const y = (/** @type {number} */ value) =>
      TOP + ((HEIGHT - TOP - BOTTOM) * (high - axis.scale(value))) / (high - low);

    /** @type {SVGElement[]} */
    const parts = ticks.flatMap((value) => [
      svg("line", { x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: width + 8, y: y(value) + 4 }, axis.tick(value)),
    ]);
    const step = (seconds * 1000) / (width > 400 ? 4 : 2);
    for (let time = newest.time - (newest.time % step); x(time) > 28; time -= step) {
      parts.push(svg("line", { x1: x(time), x2: x(time), y1: TOP, y2: HEIGHT - BOTTOM }));
      parts.push(svg("text", { x: x(time), y: HEIGHT - 5, "text-anchor": "middle" }, clock(time)));
    }
    // The first line is drawn last, so that none hides it.
    const paths = lines.map((line, place) =>
      svg("path", { class: `line hue-${place}`, d: this.#trace(line, x, y) }),
    );

    const distance = (/** @type {Sample} */ sample) =>
      Math.abs(x(sample.time) - (pointer ?? width));
    const read = samples.reduce((best, sample) =>
      distance(sample) < distance(best) ? sample : best,
    );
    if (pointer !== null) {
      parts.push(
        svg("line", {
          class: "pointer",
          x1: x(read.time),
          x2: x(read.time),
          y1: TOP,
          y2: HEIGHT - BOTTOM,
        }),
      );
    }
    if (!axis.isStepped && lines[0]) {
      const area = this.#trace(lines[0], x, y).replace(/M(\S+)[^M]*/g, `$&V${y(0)}H$1Z`);
      parts.push(svg("path", { class: "area", d: area }));
    }
    this.#plot.replaceChildren(...parts, ...paths.reverse());
    const entries = lines.map((line, place) => {
      const value = line.of(read);
      return el(
        "li",
        { class: `hue-${place}` },
        line.label,
        el("b", {}, value === undefined ? "–" : axis.reading(value)),
      );
    });
    patch(
      this.#legend,
      ...entries,
      pointer !== null && el("li", { class: "when" }, `${clock(read.time)} UTC`),
    );
  }

  /**
   * A path that breaks where a sample has no value.
   * @param {Line} line
   * @param {(time: number) => number} x
   * @param {(value: number) => number} y
   * @returns {string}
   */
  #trace(line, x, y) {
    const { samples } = this.#data;
    const steps = samples.map((sample, place) => {
      const [value, before] = [line.of(sample), samples[place - 1]];
      if (value === undefined) return "";
      const [across, up] = [x(sample.time).toFixed(1), y(value).toFixed(1)];
      const goesOn = before && line.of(before) !== undefined;
      if (!this.#axis.isStepped) return goesOn ? `L${across} ${up}` : `M${across} ${up}h0`;
      return `${goesOn ? "V" : `M${x((before ?? sample).time).toFixed(1)} `}${up}H${across}`;
    });
    return steps.join("");
  }
}
