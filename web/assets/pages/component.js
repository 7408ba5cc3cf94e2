// One spout or bolt: its watermark, streams, executors, hottest keys, state, errors and sampled tuples.

import { Resource, get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { links, timeWindow } from "../lib/route.js";
import { badge, capacityTone, heading, meter, notice, queueTone, state, tile, tiles, windowPicker } from "../parts/basics.js";
import { chartsView } from "../parts/charts.js";
import { findingsView } from "../parts/findings.js";
import { errorList } from "../parts/lists.js";
import { StateView } from "../parts/state.js";
import { BOLT_STATS, SPOUT_STATS, executorColumns, late, rejected, stat, whyFailed, windowColumn } from "../parts/stats.js";
import { Table, linked, numeric } from "../parts/table.js";
import { TapView } from "../parts/tap.js";

/** @typedef {{executor: string, name: string, value: number}} Metric */

/** @param {string} name the topology's @param {string} id @returns {Page} */
export function componentPage(name, id) {
  /** @type {ComponentPage} */
  let page;
  /** @type {Resource<Graph>} */
  const graph = new Resource();
  /** @type {Resource<MetricHistory>} */
  const history = new Resource(3000);
  /** @type {Resource<Diagnosis>} */
  const doctor = new Resource(3000);
  /** @type {Table<WindowStats>} */
  const totals = new Table("Stats", (row) => row.window);
  const [inputs, outputs] = ["Inputs", "Outputs"].map((title) => new Table(title, (/** @type {StreamStats} */ row) => `${row.component} ${row.stream}`));
  /** @type {Table<Executor>} */
  const executors = new Table("Executors", (row) => row.id);
  /** @type {Table<HotKey>} */
  const keys = new Table("Hottest keys", (row) => `${row.component} ${row.stream} ${row.key}`);
  /** @type {Table<Metric>} */
  const metrics = new Table("Its own metrics", (row) => `${row.executor} ${row.name}`, 10);
  const drawCharts = chartsView();
  const errors = errorList(name);
  const tap = new TapView();
  const keyState = new StateView();
  /** @type {Column<{component?: string}>} */
  const source = linked("From", (row) => row.component ?? "", (row) => links.component(name, row.component ?? ""));
  /** @type {Column<{stream: string}>} */
  const stream = { title: "Stream", value: (row) => row.stream };

  return {
    crumbs: [["Cluster", links.cluster()], [name, links.topology(name)], [id]],
    async load(signal, fresh) {
      const topology = path`topology/${name}`;
      const query = path`?window=${timeWindow()}`;
      const route = topology + path`/component/${id}`;
      [page] = await Promise.all([
        get(route + query, signal), graph.load(`${topology}/graph`, signal), doctor.load(`${topology}/doctor`, signal, fresh),
        history.load(`${topology}/history${query}` + path`&component=${id}`, signal), tap.load(route, signal),
        keyState.load(route, signal),
      ]);
    },
    view() {
      const isSpout = page.componentType === "spout";
      const windows = page.spoutSummary ?? page.boltStats ?? [];
      const live = graph.value?.components.find((it) => it.id === id);
      const findings = doctor.value?.findings.filter((it) => it.component === id) ?? [];
      const own = page.executorStats.flatMap((it) => Object.entries(it.metrics).map(([name, value]) => ({ executor: it.id, name, value })));
      return [
        heading(id, [badge(page.componentType), live && state(live.state)], [
          ["in ", h("a", { href: links.topology(name) }, name)], format.plural(page.executors, "executor"), format.plural(page.tasks, "task"),
        ], windowPicker()),
        page.incomplete.map((lack) => notice("warn", h("strong", null, "Incomplete: "), lack)),
        findings.length > 0 && findingsView({ value: { findings, unjudged: [], incomplete: [] }, error: "" }, name),
        live && keyFigures(live),
        page.watermark && eventTime(page.watermark, isSpout ? undefined : windows.find((it) => it.window === timeWindow())?.late),
        drawCharts(history, isSpout ? ["executedPerSec"] : []),
        totals.view([windowColumn, ...(isSpout ? SPOUT_STATS : BOLT_STATS), rejected(windows), late(windows), whyFailed(windows)], windows),
        !isSpout && inputs.view([source, stream, stat.execute, stat.executed, stat.process, stat.acked, stat.failed], page.inputStats, "Nothing has arrived in this window."),
        outputs.view([stream, stat.emitted, stat.transferred, ...(isSpout ? [stat.complete, stat.acked, stat.failed] : [])], page.outputStats, "It has emitted nothing in this window."),
        Boolean(page.hotKeys?.length) && keys.view([
          { title: "Key", kind: "prose", value: (row) => row.key, cell: (row) => h("code", null, row.key) }, source, stream,
          numeric("Share of the input", (row) => row.share, (share) => meter(share ?? 0, "info")),
        ], page.hotKeys ?? []),
        page.keyFields && keyState.view(page.keyFields),
        tap.view(!isSpout),
        executors.view(executorColumns(name, page.executorStats), page.executorStats),
        own.length > 0 && metrics.view([
          { title: "Metric", value: (row) => row.name }, { title: "Executor", value: (row) => row.executor }, numeric("Value", (row) => row.value),
        ], own),
        errors(page.componentErrors),
      ];
    },
  };
}

/** @param {GraphComponent} it */
function keyFigures(it) {
  const isBolt = it.type === "bolt";
  const [capacity, queue] = [capacityTone(it.capacity), queueTone(it.queueFill)].map((tone) => (tone === "good" ? undefined : tone));
  return tiles(
    isBolt && tile("Executed", format.rate(it.executedPerSec)),
    tile("Emitted", format.rate(it.emittedPerSec)),
    tile("Acked", format.rate(it.ackedPerSec)),
    tile("Failed", format.rate(it.failedPerSec), null, it.failedPerSec > 0 ? "bad" : undefined),
    tile(isBolt ? "Execute latency" : "Complete latency", format.millis(it.latencyMs)),
    isBolt && tile("Capacity now", format.percent(it.capacity), null, capacity),
    isBolt && tile("Queue", format.percent(it.queueFill), null, queue));
}

/** @param {Watermark} watermark @param {number} [lateTuples] a bolt's, in the chosen window */
function eventTime({ unixMs, heldBy, explanation, partial }, lateTuples) {
  const isUnknown = unixMs === null && partial && heldBy === "unknown";
  const time = unixMs === null ? "None" : format.utc(unixMs);
  const note = partial ? `Partial, since some executors do not report; ${explanation}` : explanation;
  return tiles(
    isUnknown ? tile("Watermark", "Unknown", "Its executors do not report one") : tile("Watermark", time, h("span", { title: note }, note)),
    lateTuples !== undefined && tile("Late tuples", format.count(lateTuples), "In the chosen time window", lateTuples > 0 ? "bad" : undefined));
}
