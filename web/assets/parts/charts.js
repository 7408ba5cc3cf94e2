// Charts of a topology's or a component's history. They share one cursor, moved by pointer or keys.

import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { across, ceiling, nearest, stretches } from "../lib/plot.js";
import { card, notUpdated } from "./basics.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {(value: number | null) => string} show
 * @property {[field: string, label: string, colour: string][]} series
 * @property {boolean} [always] even with nothing to draw
 */

/** @type {Chart[]} */
const CHARTS = [
  { title: "Throughput", show: format.rate, always: true,
    series: [["emittedPerSec", "emitted", "blue"], ["executedPerSec", "executed", "violet"], ["ackedPerSec", "acked", "green"]] },
  { title: "Latency", show: format.millis, always: true,
    series: [["p50Ms", "p50", "blue"], ["p99Ms", "p99", "violet"], ["p999Ms", "p99.9", "amber"]] },
  { title: "Fails", show: format.rate, always: true, series: [["failedPerSec", "failed", "red"]] },
  { title: "Lag", show: format.compact, series: [["lag", "behind", "amber"]] },
  { title: "Checkpoints", show: format.millis, series: [["checkpointMs", "took", "blue"], ["checkpointAgeMs", "age", "amber"]] },
  { title: "State", show: format.bytes, series: [["stateBytes", "stored", "green"]] },
  { title: "Memory", show: format.bytes, series: [["memoryBytes", "workers", "violet"]] },
];

export function chartsView() {
  /** @type {number | null} */
  let cursorMs = null;
  const point = (/** @type {number | null} */ unixMs) => {
    cursorMs = unixMs;
    app.redraw();
  };

  /** @param {import("../lib/api.js").Resource<MetricHistory>} part @param {string[]} [without] fields to leave out */
  return ({ value: past, error }, without = []) => {
    if (!past || past.points.length < 2) {
      return card("Charts", null, h("div.none", null, error || "The charts start once it has run for a few seconds."));
    }
    const has = (/** @type {string} */ field) => !without.includes(field) && past.points.some((it) => typeof it[field] === "number");
    const charts = CHARTS.map((chart) => ({ ...chart, series: chart.series.filter(([field]) => has(field)) }))
      .filter((chart) => chart.always || chart.series.length > 0);
    return [notUpdated(error), h("div.charts", { class: `of-${charts.length}` }, charts.map((chart) => chartView(chart, past, cursorMs, point)))];
  };
}

/** @param {Chart} chart @param {MetricHistory} past @param {number | null} cursorMs @param {(unixMs: number | null) => void} point */
function chartView({ title, show, series }, past, cursorMs, point) {
  const { points } = past;
  const first = points[0].unixMs;
  const last = points[points.length - 1].unixMs;
  const index = nearest(points, cursorMs ?? last);
  const at = points[index];
  const most = Math.max(0, ...series.map(([field]) => Math.max(...points.map((it) => it[field] ?? 0))));
  const top = ceiling(most * 1.05, show === format.bytes ? 1024 : 1000);
  const onpointermove = (/** @type {PointerEvent & {currentTarget: Element}} */ event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    point(first + ((last - first) * (event.clientX - left)) / width);
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const target = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: points.length - 1 }[event.key];
    if (target === undefined || event.altKey) return;
    event.preventDefault();
    point((points[target] ?? at).unixMs);
  };
  const reading = series.map(([field, label]) => `${label} ${show(at[field])}`).join(", ");
  const leave = () => point(null);
  return h("section.card.chart", { key: title, "aria-label": title },
    h("header", null, h("h2", null, title), h("span.legend", null, series.map(([field, label, colour]) =>
      h("span.key", { class: colour }, `${label} `, h("b", null, show(at[field])))))),
    h("div.axis-y", { "aria-hidden": "true" }, [top, top / 2].map((value) => h("span", null, show(value))), h("span", null, "0")),
    h("div.plot", {
      tabindex: 0, role: "slider", "aria-label": `${title} over time`, "aria-valuemin": 0, "aria-valuemax": points.length - 1,
      "aria-valuenow": index, "aria-valuetext": `${format.clock(at.unixMs)}: ${reading}`,
      onpointermove, onkeydown, onpointerleave: leave, onblur: leave,
    },
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      series.map(([field, , colour], order) => h("g", { key: field, class: colour }, curve(stretches(past, field, top), order === 0))),
      cursorMs !== null && h("path.cursor", { d: `M${across(past, at.unixMs)} 0V100` })),
    series.length === 0 && h("span.blank", null, "No samples")),
    h("div.axis-x", { "aria-hidden": "true" }, h("span", null, format.clock(first)),
      h("b", null, cursorMs !== null && format.clock(at.unixMs)), h("span", null, format.clock(last))));
}

/** @param {[number, number][][]} runs @param {boolean} isFilled */
function curve(runs, isFilled) {
  const through = (/** @type {[number, number][]} */ run) => run.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L");
  return [
    isFilled && h("path.area", { d: runs.map((run) => `M${run[0][0]} 100L${through(run)}V100z`).join("") }),
    // `h0` gives a lone point its dot.
    h("path.curve", { d: runs.map((run) => `M${through(run)}h0`).join("") }),
  ];
}
