/** @file Work that goes on until its view is left. */

/**
 * Waits until `target` fires `name`, or `signal` aborts.
 * @param {EventTarget} target
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function until(target, name, signal) {
  return new Promise((resolve) => {
    const over = new AbortController();
    const end = () => {
      over.abort();
      resolve();
    };
    target.addEventListener(name, end, { signal: over.signal });
    signal.addEventListener("abort", end, { signal: over.signal });
    if (signal.aborted) end();
  });
}

/**
 * @param {number} millis
 * @returns {Promise<void>}
 */
export const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

/**
 * Runs `work` now and again, but not while the tab is hidden. The pause grows with the time that
 * it took, so that a busy server is asked less.
 * @param {number} millis
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 */
export async function repeat(millis, signal, work) {
  while (!signal.aborted) {
    const began = performance.now();
    await work();
    await sleep(Math.max(millis, Math.min(3 * (performance.now() - began), 10_000)));
    if (document.hidden) await until(document, "visibilitychange", signal);
  }
}
