// The tables that several pages share: workers, errors, events and configuration.

import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { links } from "../lib/route.js";
import { badge, state } from "./basics.js";
import { alarming } from "./stats.js";
import { Table, linked, numeric } from "./table.js";

/** @param {number} unixMs */
const time = (unixMs) => h("time", { title: new Date(unixMs).toISOString() }, format.clock(unixMs));

/** Says what is wrong with a worker, if anything is. @param {Worker_} worker */
export function problemOf(worker) {
  const cut = worker.unreachable.length > 0 && `no connection to worker ${worker.unreachable.join(", ")}`;
  return worker.halted || worker.checkpointProblem || (worker.state !== "running" && worker.lastError) || cut || "";
}

/** @param {"node" | "topology"} by what sets the rows apart */
export function workerList(by) {
  /** @type {Table<Worker_>} */
  const table = new Table("Workers", (row) => `${row.topologyName} ${row.index}`);
  const components = (/** @type {Worker_} */ row) => Object.keys(row.componentNumTasks).join(", ");
  return (/** @type {Worker_[]} */ rows, /** @type {string} */ none) => table.view([
    by === "topology" && linked("Topology", (row) => row.topologyName, (row) => links.topology(row.topologyName)),
    linked("Worker", (row) => `worker ${row.index}`, (row) => links.worker(row.topologyName, row.index)),
    by === "node" && linked("Node", (row) => row.supervisorAddress, (row) => links.node(row.supervisorId)),
    { title: "Port", value: (row) => row.port },
    { title: "State", value: (row) => format.words(row.state), cell: (row) => state(row.state) },
    numeric("Uptime", (row) => row.uptimeSeconds, format.duration),
    numeric("Restarts", (row) => row.restarts, alarming),
    numeric("Memory", (row) => row.memoryBytes || null, format.bytes),
    numeric("Executors", (row) => row.executorsTotal),
    { title: "Components", value: components, cell: (row) => h("span.name.quiet", { title: components(row) }, components(row)) },
    rows.some(problemOf) && { title: "Problem", kind: "prose", value: problemOf, cell: (row) => h("span.alarm", null, format.shorten(problemOf(row), 160)) },
    app.access !== "read" && linked("Log", () => "log", (row) => links.logs(row.topologyName, row.workerLogLink)),
  ], rows, none);
}

/** @param {string} name the topology's */
export function errorList(name) {
  /** @type {Table<ComponentError>} */
  const table = new Table("Errors", (row) => `${row.errorTime} ${row.task} ${row.error}`, 10);
  return (/** @type {ComponentError[]} */ rows) => table.view([
    { title: "Time", value: (row) => row.errorTime, cell: (row) => time((row.errorTime ?? 0) * 1000) },
    linked("Component", (row) => row.component ?? "its worker", (row) => row.component !== null && links.component(name, row.component)),
    linked("Log", (row) => `${row.errorHost}:${row.errorPort}`, (row) => app.access !== "read" && links.logs(name, row.errorWorkerLogLink)),
    { title: "Error", kind: "prose", value: (row) => row.error, cell: (row) => h("pre.error", null, row.error) },
  ], rows, "No errors have been reported.");
}

export function eventList() {
  /** @type {Table<ClusterEvent>} */
  const table = new Table("Events", (row) => `${row.unixMs} ${row.message}`, 8);
  const tone = (/** @type {string} */ kind) => (/lost|halt|revert|roll|fail|crash/.test(kind) ? "warn" : "plain");
  return (/** @type {ClusterEvent[]} */ rows) => table.view([
    { title: "Time", value: (row) => row.unixMs, cell: (row) => time(row.unixMs) },
    { title: "Event", value: (row) => format.words(row.kind), cell: (row) => badge(format.words(row.kind), tone(row.kind)) },
    { title: "What happened", kind: "prose", value: (row) => row.message },
  ], [...rows].reverse(), "Nothing has happened yet.");
}

/** @param {string} title */
export function settingList(title) {
  /** @type {Table<[string, unknown]>} */
  const table = new Table(title, ([key]) => key, 6);
  return (/** @type {Record<string, unknown>} */ settings) => table.view([
    { title: "Key", value: ([key]) => key, cell: ([key]) => h("code", null, key) },
    { title: "Value", kind: "prose", value: ([, value]) => format.json(value), cell: ([, value]) => h("code", null, format.json(value)) },
  ], Object.entries(settings));
}
