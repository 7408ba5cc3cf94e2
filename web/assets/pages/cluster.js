// The front page: topologies, nodes and what has happened.

import { Resource, get } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { links } from "../lib/route.js";
import { command, empty, heading, meter, state, tile, tiles } from "../parts/basics.js";
import { findingsView } from "../parts/findings.js";
import { eventList, settingList } from "../parts/lists.js";
import { Table, linked, numeric } from "../parts/table.js";

/** @returns {Page} */
export function clusterPage() {
  /** @type {ClusterSummary} */
  let summary;
  /** @type {TopologyRow[]} */
  let topologies;
  /** @type {ClusterEvent[]} */
  let events;
  /** @type {Resource<Diagnosis>} */
  const doctor = new Resource(10_000);
  /** @type {Resource<Record<string, unknown>>} */
  const settings = new Resource(60_000);
  /** @type {Table<TopologyRow>} */
  const topologyTable = new Table("Topologies", (row) => row.id);
  /** @type {Table<Supervisor>} */
  const nodeTable = new Table("Nodes", (row) => row.id);
  const eventsView = eventList();
  const settingsView = settingList("This node's configuration");

  return {
    crumbs: [["Cluster"]],
    async load(signal, fresh) {
      [summary, { topologies }, { events }] = await Promise.all([
        get("cluster/summary", signal), get("topology/summary", signal), get("cluster/events", signal),
        doctor.load("cluster/doctor", signal, fresh), settings.load("cluster/configuration", signal),
      ]);
    },
    view: () => [
      heading("Cluster", null, [`storm-node ${summary.stormVersion}`, `id ${summary.clusterId}`],
        app.access !== "read" && h("a.button.solid", { href: links.submit() }, "Submit a topology")),
      findingsView(doctor),
      overview(summary, topologies),
      topologyTable.view(topologyColumns(topologies), topologies, empty("No topology is running", "Upload one with the button above, or submit it from a terminal.",
        command(`storm-node submit topology.yaml --cluster ${location.host}`))),
      nodeTable.view(nodeColumns(), app.nodes),
      eventsView(events),
      settings.value && settingsView(settings.value),
    ],
  };
}

/** @param {ClusterSummary} summary @param {TopologyRow[]} topologies */
function overview(summary, topologies) {
  const lost = app.nodes.filter((node) => node.status === "lost").length;
  const voters = app.nodes.filter((node) => node.role !== "learner");
  const leader = app.nodes.find((node) => node.role === "leader");
  return tiles(
    tile("Topologies", topologies.length, `${topologies.filter((row) => row.status === "ACTIVE" && !row.halted).length} active`),
    tile("Nodes up", `${app.nodes.length - lost} of ${app.nodes.length}`, lost ? `${lost} lost` : "none lost", lost ? "bad" : undefined),
    tile("Leader (Nimbus)", leader?.address ?? "none", `${voters.filter((node) => node.status !== "lost").length} of ${format.plural(voters.length, "voter")} up`, leader ? undefined : "bad"),
    tile("Slots used", `${summary.slotsUsed} of ${summary.slotsTotal}`, `${summary.slotsFree} free`),
    tile("Executors", format.count(summary.executorsTotal), format.plural(summary.tasksTotal, "task")));
}

/** @param {TopologyRow[]} rows @returns {(Column<TopologyRow> | false)[]} */
function topologyColumns(rows) {
  const status = (/** @type {TopologyRow} */ row) => (row.halted ? "halted" : row.status);
  return [
    linked("Name", (row) => row.name, (row) => links.topology(row.name)),
    { title: "Status", value: status, cell: (row) => state(status(row)) },
    rows.some((row) => row.owner) && { title: "Owner", value: (row) => row.owner },
    numeric("Uptime", (row) => row.uptimeSeconds, format.duration),
    { title: "Workers", kind: "number", value: (row) => row.workersTotal,
      cell: (row) => (row.workersTotal < row.workersRequested ? h("span.alarm", null, `${row.workersTotal} of ${row.workersRequested}`) : row.workersTotal) },
    numeric("Executors", (row) => row.executorsTotal),
    numeric("Tasks", (row) => row.tasksTotal),
    { title: "Id", value: (row) => row.id, cell: (row) => h("span.quiet", null, row.id) },
  ];
}

/** @param {Supervisor} node */
export const labelsOf = (node) => Object.entries(node.labels).map((pair) => pair.join("=")).join(", ");

/** @returns {(Column<Supervisor> | false)[]} */
function nodeColumns() {
  return [
    linked("Address", (row) => row.address, (row) => links.node(row.id)),
    { title: "Status", value: (row) => row.status,
      cell: (row) => [state(row.status), row.status === "lost" && h("span.quiet", null, ` last heard ${format.duration(row.lastHeardSecs)} ago`)] },
    { title: "Raft role", value: (row) => row.role, cell: (row) => state(row.role) },
    numeric("Uptime", (row) => (row.status === "lost" ? null : row.uptimeSeconds), format.duration),
    { title: "Slots used", kind: "number", value: (row) => row.slotsUsed,
      cell: (row) => meter(row.slotsUsed / row.slotsTotal, "info", `${row.slotsUsed} of ${row.slotsTotal}`) },
    numeric("Cores", (row) => row.totalCpu / 100),
    numeric("Memory", (row) => row.totalMem * 2 ** 20, format.bytes),
    { title: "Version", value: (row) => row.version },
    app.nodes.some(labelsOf) && { title: "Labels", kind: "prose", value: labelsOf },
  ];
}
