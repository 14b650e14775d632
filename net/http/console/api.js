/** @file Requests to the server. The token lives in this tab's storage, and travels only in a header. */

import { parse } from "./exact.js";

const TOKEN = "strandlog-token";
/** How long an answer may take, unless it is a stream. */
const PATIENCE_MS = 30_000;

/** @typedef {Record<string, string | number | null | undefined>} Query */
/** @typedef {{query?: Query, method?: string, headers?: Record<string, string>, signal?: AbortSignal}} Terms */

/** A refusal, or with the status 0, no answer. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Whether the same request may succeed once the server is back. */
  get isPassing() {
    return this.status === 0 || this.status === 503;
  }

  /**
   * @param {unknown} error
   * @returns {Problem}
   */
  static of(error) {
    return error instanceof Problem ? error : new Problem(500, String(error));
  }
}

/** @returns {Problem} */
export const noAnswer = () => new Problem(0, "the server does not answer");

/** Fires `denied` when the server wants another token. */
export const session = new EventTarget();

/** @returns {boolean} */
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/**
 * A name, key or pattern as one segment of a path. A browser would drop a bare `.` or `..`.
 * @param {string} name
 * @returns {string}
 */
export const segment = (name) => encodeURIComponent(/^\.\.?$/.test(name) ? `/${name}` : name);

/**
 * @param {Query} query
 * @returns {string} the fields that have a value, after a `?`
 */
export function queryText(query) {
  const named = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const text = named.map(([name, value]) => `${name}=${encodeURIComponent(value ?? "")}`).join("&");
  return text && `?${text}`;
}

/**
 * Gives the answer once its head has come, unless it is a refusal.
 * @param {string} path after `/v1/`
 * @param {Terms} terms
 * @returns {Promise<Response>}
 */
export async function open(path, { query = {}, method, headers, signal }) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`v1/${path}${queryText(query)}`, {
    method,
    signal,
    headers: token === null ? headers : { ...headers, authorization: `Bearer ${token}` },
    cache: "no-store",
  }).catch(() => Promise.reject(noAnswer()));
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  // A proxy answers for a server that is gone.
  const status = !detail && [502, 504].includes(response.status) ? 0 : response.status;
  const problem = new Problem(status, detail ?? `the server answered ${response.status}`);
  if (status === 401) session.dispatchEvent(new CustomEvent("denied", { detail: problem }));
  throw problem;
}

/**
 * The lines of an answer in JSON Lines.
 * @template T
 * @param {string} path after `/v1/`
 * @param {Terms} [terms]
 * @returns {Promise<T[]>}
 */
export async function list(path, terms = {}) {
  const signal = AbortSignal.any([
    AbortSignal.timeout(PATIENCE_MS),
    ...(terms.signal ? [terms.signal] : []),
  ]);
  const response = await open(path, { ...terms, signal });
  const text = await response.text().catch(() => Promise.reject(noAnswer()));
  const lines = text
    .split("\n")
    .filter(Boolean)
    .map((line) => parse(line));
  // A stream that fails after its head says so in its last line.
  const error = lines.at(-1)?.error;
  if (error) throw new Problem(Number(error.status), error.detail);
  return lines;
}

/**
 * An answer that is one object.
 * @template T
 * @param {string} path after `/v1/`
 * @param {Terms} [terms]
 * @returns {Promise<T>}
 */
export async function ask(path, terms) {
  return (await list(path, terms))[0];
}
