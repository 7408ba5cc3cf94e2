// Calls the REST API of the node that served the page, and no other.

import { app } from "./app.js";
import { readSetting } from "./store.js";

/**
 * How long a read may take. A node waits 3 s for each other node that it asks, and a busy node
 * takes longer.
 */
const READ_TIMEOUT_MS = 15_000;

/** A failed call. Its `status` is 0 if the node did not answer. */
export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template tag that keeps each value to one path segment or parameter.
 * @param {TemplateStringsArray} parts @param {(string | number)[]} values */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** @param {string} route under `api/v1/` @param {AbortSignal} signal @returns {Promise<any>} */
export function get(route, signal) {
  return call(route, { signal: AbortSignal.any([signal, AbortSignal.timeout(READ_TIMEOUT_MS)]) });
}

/** @param {string} route @param {Blob | object} [body] @returns {Promise<any>} */
export function post(route, body) {
  const json = () => new Blob([JSON.stringify(body)], { type: "application/json" });
  return call(route, { method: "POST", body: body instanceof Blob ? body : body && json() });
}

/** @param {string} route @param {RequestInit} request */
async function call(route, request) {
  const token = readSetting("token");
  const headers = new Headers({ "X-Requested-With": "dashboard" });
  if (token) headers.set("Authorization", `Bearer ${token}`);
  let reply, text;
  try {
    reply = await fetch(`api/v1/${route}`, { ...request, headers, cache: "no-store" });
    text = await reply.text();
  } catch {
    throw new ApiError(0, "This node does not answer.");
  }
  const body = parse(text, /\/(tap|state)\?/.test(route));
  if (reply.status === 401) app.access = "none";
  if (!reply.ok || body === null) {
    // What is not the API's own error comes from a proxy that cannot reach the node.
    if (!body?.errorMessage) throw new ApiError(0, `This node does not answer (${reply.status}).`);
    throw new ApiError(reply.status, body.errorMessage);
  }
  // A reply to an earlier token says nothing of the present one.
  if (token === readSetting("token")) {
    const access = reply.headers.get("Storm-Access");
    app.access = access === "read" || access === "full" ? access : "open";
  }
  app.stale = reply.headers.has("Storm-Stale");
  return body;
}

/** With `exact`, an integer too large for a double keeps its digits, as a BigInt.
 * @param {string} text @param {boolean} exact */
function parse(text, exact) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const revive = (_, value, context) => {
    const digits = typeof value === "number" && !Number.isSafeInteger(value) && context?.source;
    return digits && /^-?\d+$/.test(digits) ? BigInt(digits) : value;
  };
  try {
    return JSON.parse(text, exact ? revive : undefined);
  } catch {
    return null;
  }
}

/**
 * The data of one part of a page, which may fail alone, and be fetched less often than the page.
 * @template T
 */
export class Resource {
  /** @type {T | null} */
  value = null;
  error = "";
  #route = "";
  #due = 0;

  /** @param {number} [everyMs] */
  constructor(everyMs = 0) {
    this.everyMs = everyMs;
  }

  /** @param {string} route @param {AbortSignal} signal @param {boolean} [fresh] */
  async load(route, signal, fresh = false) {
    if (!fresh && route === this.#route && performance.now() < this.#due) return;
    try {
      this.value = await get(route, signal);
      this.error = "";
      this.#route = route;
      this.#due = performance.now() + this.everyMs;
    } catch (error) {
      if (!signal.aborted) this.error = messageOf(error);
    }
  }
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
