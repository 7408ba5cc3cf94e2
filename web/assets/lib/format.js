// Numbers and times, as short as a glance needs. What is unknown is a dash.

/** @typedef {number | null | undefined} Maybe */

const UNKNOWN = "–";
const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 3 });

/** @param {(value: number) => string} format @returns {(value: Maybe) => string} */
const known = (format) => (value) => (typeof value === "number" && isFinite(value) ? format(value) : UNKNOWN);

/**
 * Writes three digits, in the largest unit that fits. @param {number} value @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit < units.length - 1; unit++) value /= step;
  return `${Number(value.toPrecision(Math.abs(value) < 0.1 ? 2 : 3))}${units[unit]}`;
}

export const count = known((value) => grouped.format(value));
export const compact = known((value) => scaled(value, 1000, ["", "k", "M", "G", "T"]));
export const rate = known((value) => `${compact(value)}/s`);
export const bytes = known((value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]));
export const percent = known((value) => `${Math.round(value * 100)}%`);
export const fixed = known((value) => value.toFixed(3));

export const millis = known((value) => {
  if (value >= 120_000) return duration(value / 1000);
  return value === 0 ? "0 ms" : scaled(value * 1000, 1000, [" µs", " ms", " s"]);
});

/** Writes a time in its two largest units, as in `3h 20m`. */
export const duration = known((seconds) => {
  const whole = Math.max(0, Math.floor(seconds));
  const parts = [Math.floor(whole / 86400), Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60, whole % 60];
  const first = whole ? parts.findIndex(Boolean) : 3;
  return parts.map((part, unit) => part + "dhms"[unit]).slice(first, first + 2).join(" ");
});

/** Writes a time in the browser's zone, with the date unless it is today. @param {number} unixMs */
export function clock(unixMs, now = Date.now()) {
  const time = new Date(unixMs);
  const [month, day, ...hms] = [time.getMonth() + 1, time.getDate(), time.getHours(), time.getMinutes(), time.getSeconds()]
    .map((part) => String(part).padStart(2, "0"));
  const isToday = time.toDateString() === new Date(now).toDateString();
  return (isToday ? "" : `${time.getFullYear()}-${month}-${day} `) + hms.join(":");
}

/** Writes a time in UTC and to the second, as the bounds of windows are written. */
export const utc = known((unixMs) => new Date(unixMs).toJSON()?.replace(/\.\d+Z$/, "Z") ?? UNKNOWN);

/** @param {number} amount @param {string} noun */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** `max_pending` reads as `max pending`. @param {string} name */
export const words = (name) => name.replace(/[_-]/g, " ").toLowerCase();

/** @param {string} text @param {number} length */
export function shorten(text, length) {
  const letters = [...text];
  return letters.length <= length ? text : `${letters.slice(0, length - 1).join("")}…`;
}

/**
 * Writes a value as JSON, which has no way of its own to write a BigInt. @param {unknown} value
 * @returns {string}
 */
export function json(value) {
  if (Array.isArray(value)) return `[${value.map(json).join(", ")}]`;
  if (value && typeof value === "object") {
    return `{${Object.entries(value).map(([key, item]) => `${json(key)}: ${json(item)}`).join(", ")}}`;
  }
  return typeof value === "string" ? JSON.stringify(value) : String(value);
}
