// Every view's link. It lives in the fragment, so it works on any node and behind any proxy.

/** Storm's time windows. @type {[value: string, label: string][]} */
export const WINDOWS = [["600", "10m"], ["10800", "3h"], ["86400", "1d"], [":all-time", "All time"]];

/** @param {string} hash @returns {Route} */
export function parse(hash) {
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(hash) ?? [];
  return { path: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query) };
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** @param {(string | number)[]} path @param {Record<string, string | null>} query */
export function build(path, query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return `#/${path.map(encodeURIComponent).join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** @param {string} name */
export const parameter = (name) => parse(location.hash).query.get(name);

export const timeWindow = () => WINDOWS.find(([it]) => it === parameter("window"))?.[0] ?? "600";

/** The present view, with some parameters changed. @param {Record<string, string | null>} changes */
export function here(changes) {
  const { path, query } = parse(location.hash);
  return build(path, { ...Object.fromEntries(query), ...changes });
}

/** Links to a path, and keeps the chosen time window. @param {(string | number)[]} path */
const to = (...path) => build(path, { window: parameter("window") });

export const links = {
  cluster: () => to(),
  submit: () => to("submit"),
  node: (/** @type {string} */ id) => to("node", id),
  topology: (/** @type {string} */ name) => to("topology", name),
  /** @param {string} name @param {string} id */
  component: (name, id) => to("topology", name, "component", id),
  /** @param {string} name @param {number} index */
  worker: (name, index) => to("topology", name, "worker", index),
  /** @param {string} name @param {string} [route] a log's route, as the API gives it */
  logs: (name, route) => to("topology", name, "logs", ...(route?.split("/").slice(-2).map(decode) ?? [])),
};
