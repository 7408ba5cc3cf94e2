// The columns of Storm UI's tables of counters, in its order.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { WINDOWS, here, links, timeWindow } from "../lib/route.js";
import { capacityTone, meter, queueTone, state } from "./basics.js";
import { linked, numeric } from "./table.js";

/** A count that should be zero. @param {number | null} value */
export const alarming = (value) => h("span", { class: value ? "alarm" : "quiet" }, format.count(value));

/** Storm's mean has three decimals, so the median stands in for one that they round to nothing.
 * @param {string | number | undefined} mean @param {Percentiles | null} [percentiles] */
const latency = (mean, percentiles) => Number(mean) || percentiles?.p50 || null;

/** @type {Record<string, Column<Stats>>} */
export const stat = {
  emitted: numeric("Emitted", (row) => row.emitted, format.count, "Calls of emit"),
  transferred: numeric("Transferred", (row) => row.transferred, format.count, "Deliveries to tasks"),
  executed: numeric("Executed", (row) => row.executed),
  acked: numeric("Acked", (row) => row.acked),
  failed: numeric("Failed", (row) => row.failed, alarming),
  rejected: numeric("Rejected", (row) => row.rejected, alarming, "Records given up on as bad"),
  late: numeric("Late", (row) => row.late, alarming, "Tuples that came too late for a window or a partner"),
  complete: numeric("Complete latency", (row) => latency(row.completeLatency, row.completeLatencyPercentiles), format.millis,
    "The mean time from a spout's emit until the whole tuple tree is acked"),
  completeP99: numeric("p99", (row) => row.completeLatencyPercentiles?.p99, format.millis, "Of the complete latency"),
  execute: numeric("Execute latency", (row) => latency(row.executeLatency, row.executeLatencyPercentiles), format.millis,
    "The mean time in execute"),
  process: numeric("Process latency", (row) => latency(row.processLatency), format.millis, "The mean time until a tuple is acked"),
  capacity: numeric("Capacity", (row) => (row.capacity === undefined ? null : Number(row.capacity)),
    (value) => (value === null ? format.fixed(value) : meter(value, capacityTone(value), format.fixed(value))),
    "The share of the last ten minutes that the busiest executor spent executing. Near 1, it needs more executors"),
  queue: numeric("Queue", (row) => row.queueFill, (value) => meter(value ?? 0, queueTone(value ?? 0)), "How full the fullest input queue is now"),
};

export const SPOUT_STATS = [stat.emitted, stat.transferred, stat.complete, stat.completeP99, stat.acked, stat.failed];
export const BOLT_STATS = [stat.emitted, stat.transferred, stat.execute, stat.executed, stat.process, stat.acked, stat.failed];

/**
 * The column of rejected records, which is shown only once there are some. @param {Stats[]} rows
 */
export const rejected = (rows) => rows.some((row) => row.rejected) && stat.rejected;

/** The column of late tuples, which is shown only once there are some. @param {Stats[]} rows */
export const late = (rows) => rows.some((row) => row.late) && stat.late;

/** @type {Column<WindowStats>} */
export const windowColumn = {
  title: "Window",
  value: (row) => WINDOWS.findIndex(([value]) => value === row.window),
  cell: (row) => h("a.name", { href: here({ window: row.window }), "aria-current": row.window === timeWindow() && "true" },
    WINDOWS.find(([value]) => value === row.window)?.[1]),
};

/** @param {Stats[]} rows @returns {Column<Stats> | false} */
export function whyFailed(rows) {
  const value = (/** @type {Stats} */ row) => (row.fails ?? []).map(({ count, reason, component }) =>
    `${format.count(count)} ${format.words(reason)}${component ? ` in ${component}` : ""}`).join(", ");
  return rows.some(value) && { title: "Why they failed", kind: "prose", value };
}

/** The columns for executors of either kind, or of both. @param {string} name the topology's
 * @param {Executor[]} rows @returns {(Column<Executor> | false)[]} */
export function executorColumns(name, rows) {
  const hasBolts = rows.some((row) => row.capacity !== undefined);
  const hasSpouts = rows.some((row) => row.capacity === undefined);
  return [
    { title: "Id", hint: "Its tasks", value: (row) => row.id },
    rows.some((row) => row.component !== rows[0].component) &&
      linked("Component", (row) => row.component, (row) => links.component(name, row.component)),
    linked("Worker", (row) => (row.port ? `${row.host}:${row.port}` : "unplaced"), (row) => row.worker !== null && links.worker(name, row.worker)),
    { title: "State", value: (row) => format.words(row.state), cell: (row) => state(row.state) },
    hasBolts && stat.capacity,
    hasBolts && stat.queue,
    numeric("Pending", (row) => row.pending, format.count, "A spout's tuple trees in flight, or the inputs that a bolt holds"),
    stat.emitted,
    hasBolts && stat.execute,
    hasBolts && stat.executed,
    hasSpouts && stat.complete,
    stat.acked,
    stat.failed,
    late(rows),
    rows.some((row) => row.watermark) && numeric("Watermark", (row) => row.watermark?.unixMs, format.utc, "How far event time has come"),
  ];
}
