// One topology: the doctor's findings first, then the live picture, then Storm UI's tables.

import { Resource, get, path } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { links, timeWindow } from "../lib/route.js";
import { topologyActions } from "../parts/actions.js";
import { badge, capacityTone, heading, notice, queueTone, state, tile, tiles, windowPicker } from "../parts/basics.js";
import { chartsView } from "../parts/charts.js";
import { deadLettersView } from "../parts/dead-letters.js";
import { findingsView } from "../parts/findings.js";
import { graphView } from "../parts/graph.js";
import { errorList, eventList, settingList, workerList } from "../parts/lists.js";
import { BOLT_STATS, SPOUT_STATS, executorColumns, rejected, stat, whyFailed, windowColumn } from "../parts/stats.js";
import { Table, linked, numeric } from "../parts/table.js";

/** As in Storm UI, an error is red for half an hour. */
const RECENT_ERROR_SECS = 1800;

/** @param {ComponentRow} row */
const idOf = (row) => row.spoutId ?? row.boltId ?? "";

/** @param {string} name @returns {Page} */
export function topologyPage(name) {
  /** @type {TopologyPage} */
  let page;
  /** @type {Resource<Graph>} */
  const graph = new Resource();
  /** @type {Resource<MetricHistory>} */
  const history = new Resource(3000);
  /** @type {Resource<Diagnosis>} */
  const doctor = new Resource(3000);
  /** @type {Resource<DeadLetters>} */
  const deadLetters = new Resource(3000);
  const drawDeadLetters = deadLettersView(name);
  /** @type {Table<WindowStats>} */
  const totals = new Table("Topology stats", (row) => row.window);
  const spouts = new Table("Spouts", idOf);
  const bolts = new Table("Bolts", idOf, 50);
  /** @type {Table<Executor>} */
  const executors = new Table("Executors", (row) => row.id, 10);
  const drawGraph = graphView(name);
  const drawCharts = chartsView();
  const workers = workerList("node");
  const errors = errorList(name);
  const events = eventList();
  const settings = settingList("Configuration");

  return {
    crumbs: [["Cluster", links.cluster()], [name]],
    async load(signal, fresh) {
      const route = path`topology/${name}`;
      const query = path`?window=${timeWindow()}`;
      [page] = await Promise.all([
        get(route + query, signal), graph.load(`${route}/graph`, signal),
        history.load(`${route}/history${query}`, signal), doctor.load(`${route}/doctor`, signal, fresh),
        app.access !== "read" && deadLetters.load(`${route}/dead-letters?limit=50`, signal, fresh),
      ]);
    },
    view: () => [
      heading(page.name, [state(page.halted ? "halted" : page.status), page.guarantee && badge(page.guarantee)], [
        `up ${format.duration(page.uptimeSeconds)}`, format.plural(page.workersTotal, "worker"), format.plural(page.executorsTotal, "executor"),
        format.plural(page.tasksTotal, "task"), page.owner && `owner ${page.owner}`, page.id, app.access !== "read" && h("a", { href: links.logs(name) }, "Logs"),
      ], topologyActions(page)),
      notices(page),
      findingsView(doctor, name),
      graph.value && keyFigures(page, graph.value),
      drawGraph(graph, doctor.value?.findings ?? []),
      h("div.divider", null, h("h2", null, "Over time"), windowPicker()),
      drawCharts(history, ["executedPerSec"]),
      totals.view([windowColumn, ...SPOUT_STATS, whyFailed(page.topologyStats)], page.topologyStats),
      spouts.view(componentColumns(name, page.spouts, SPOUT_STATS), page.spouts),
      bolts.view(componentColumns(name, page.bolts, [stat.capacity, stat.queue, ...BOLT_STATS]), page.bolts, "It has no bolts."),
      workers(page.workers, "No worker has a place yet."),
      executors.view(executorColumns(name, page.executorStats), page.executorStats),
      errors(page.errors),
      drawDeadLetters(page.id, deadLetters.value),
      events(page.events),
      settings(page.configuration),
    ],
  };
}

/** @param {TopologyPage} page */
function notices({ halted, update, unplaced, incomplete }) {
  return [
    halted && notice("bad", h("strong", null, "Halted: "), halted),
    update && update.state !== "updated" &&
      notice(update.cause ? "warn" : "info", h("strong", null, `Update ${format.words(update.state)}`), update.cause && `: ${update.cause}`),
    unplaced.map((reason) => notice("warn", h("strong", null, "Not placed: "), reason)),
    incomplete.map((lack) => notice("warn", h("strong", null, "Incomplete: "), lack)),
  ];
}

/** What an operator checks first, over the last few seconds. @param {TopologyPage} page @param {Graph} graph */
function keyFigures({ checkpoints }, { components }) {
  const [spouts, bolts] = ["spout", "bolt"].map((type) => components.filter((it) => it.type === type));
  const sum = (/** @type {(it: GraphComponent) => number} */ of) => spouts.reduce((total, it) => total + of(it), 0);
  const emitted = sum((it) => it.emittedPerSec);
  const acked = sum((it) => it.ackedPerSec);
  const failed = sum((it) => it.failedPerSec);
  const latency = acked > 0 ? sum((it) => (it.latencyMs ?? 0) * it.ackedPerSec) / acked : null;
  const busiest = [...bolts].sort((a, b) => b.capacity - a.capacity)[0];
  const fullest = [...bolts].sort((a, b) => b.queueFill - a.queueFill)[0];
  const unlessGood = (/** @type {Tone} */ tone) => (tone === "good" ? undefined : tone);
  const latest = checkpoints?.latest;
  return tiles(
    tile("Emitted", format.rate(emitted), `by ${format.plural(spouts.length, "spout")}`),
    tile("Acked", format.rate(acked), emitted > 0 && `${format.percent(acked / emitted)} of emitted`),
    tile("Failed", format.rate(failed), failed > 0 ? `${format.percent(failed / (acked + failed))} of trees` : "none lately", failed > 0 ? "bad" : undefined),
    tile("Complete latency", format.millis(latency || null), "mean"),
    busiest && tile("Highest capacity", format.percent(busiest.capacity), busiest.id, unlessGood(capacityTone(busiest.capacity))),
    fullest && tile("Fullest queue", format.percent(fullest.queueFill), fullest.queueFill >= 0.005 ? fullest.id : "all empty", unlessGood(queueTone(fullest.queueFill))),
    checkpoints && tile("Checkpoint age", format.millis(latest?.ageMs), latest ? `no. ${format.count(latest.number)}, ${format.bytes(latest.stateBytes)}` : "none yet"));
}

/** @param {string} name @param {ComponentRow[]} rows @param {Column<Stats>[]} stats @returns {(Column<ComponentRow> | false)[]} */
function componentColumns(name, rows, stats) {
  return [
    linked("Id", idOf, (row) => links.component(name, idOf(row))),
    numeric("Executors", (row) => row.executors),
    numeric("Tasks", (row) => row.tasks),
    ...stats,
    rejected(rows),
    rows.some((row) => row.lastError) && {
      title: "Last error", value: (row) => row.lastError,
      cell: (row) => h("span.name", { title: row.lastError, class: (row.errorLapsedSecs ?? 0) < RECENT_ERROR_SECS ? "alarm" : "quiet" }, row.lastError),
    },
  ];
}
