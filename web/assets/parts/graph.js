// The live graph: rates on the edges, and each component coloured by its capacity and its queue.

import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { LABEL, layout } from "../lib/layout.js";
import { links } from "../lib/route.js";
import { capacityTone, card, notUpdated, queueTone } from "./basics.js";

/** @typedef {{from: string, to: string, streams: GraphStream[], perSec: number}} Link */

const ROOMY = { width: 164, height: 84, gapX: 78, gapY: 22 };
const DENSE = { width: 116, height: 52, gapX: 60, gapY: 10 };
const DENSE_FROM = 15;
/** Below this scale the graph's text cannot be read, so the graph scrolls instead. */
const SMALLEST_SCALE = 0.72;
const ARROW = 7;

/** @param {string} name the topology's */
export function graphView(name) {
  let shape = "";
  let placed = layout([], [], ROOMY);
  /** The component under the pointer or the focus, whose edges stand out. @type {string | null} */
  let chosen = null;
  let fits = false;
  const choose = (/** @type {string | null} */ id) => () => {
    chosen = id;
    app.redraw();
  };
  const toggleFit = () => {
    fits = !fits;
    app.redraw();
  };

  /** @param {import("../lib/api.js").Resource<Graph>} part @param {Finding[]} findings */
  return ({ value: graph, error }, findings) => {
    if (!graph) return card("Graph", null, h("div.none", null, error));
    const ids = graph.components.map((it) => it.id);
    const edges = merge(graph);
    const sizes = ids.length >= DENSE_FROM ? DENSE : ROOMY;
    const now = JSON.stringify([ids, edges.map(({ from, to }) => [from, to])]);
    if (now !== shape) {
      shape = now;
      placed = layout(ids, edges, sizes);
    }
    const { width, height } = placed;
    const busiest = Math.max(1, ...edges.map((edge) => edge.perSec));
    const touches = (/** @type {Link} */ edge) => edge.from === chosen || edge.to === chosen;
    const near = new Set([chosen, ...edges.filter(touches).flatMap(({ from, to }) => [from, to])]);
    const edgeClass = (/** @type {Link} */ edge) => chosen !== null && (touches(edge) ? "chosen" : "faded");
    const style = { "max-width": `${width * 1.1}px`, "min-width": fits ? "0" : `${width * SMALLEST_SCALE}px` };

    return card("Graph", [legend(sizes), h("button.fit", { onclick: toggleFit, "aria-pressed": String(fits), class: width * SMALLEST_SCALE > 900 && "needed" }, "Fit")],
      notUpdated(error),
      h("div.scroll.graph", null, h("svg", { viewBox: `0 0 ${width} ${height}`, style, role: "group", "aria-label": "Components and streams" },
        edges.map((edge, index) => h("g.edge", { class: edgeClass(edge) }, line(edge, placed.edges[index].points, busiest, sizes))),
        edges.map((edge, index) => h("g.rate", { class: edgeClass(edge) }, label(edge, placed.edges[index].label, sizes))),
        graph.components.map((component) => {
          const { id } = component;
          const { x, y } = placed.boxes.get(id) ?? { x: 0, y: 0 };
          const finding = findings.find((it) => it.component === id && it.severity !== "advice");
          return h("a.box", {
            key: id, href: links.component(name, id), "aria-label": describe(component),
            class: `${toneOf(component, finding)}${chosen !== null && !near.has(id) ? " faded" : ""}`,
            onpointerenter: choose(id), onpointerleave: choose(null), onfocus: choose(id), onblur: choose(null),
          }, h("g", { transform: `translate(${x} ${y})` },
            h("title", null, describe(component), finding && `\n${finding.summary}`),
            h("rect.frame", { width: sizes.width, height: sizes.height, rx: component.type === "spout" ? 18 : 7 }),
            sizes === DENSE ? denseBox(component) : roomyBox(component),
            finding && h("g.flag", { transform: `translate(${sizes.width - 3} 2)` }, h("circle", { r: 8 }), h("text", { y: 4 }, "!"))));
        }))));
  };
}

/** Makes one edge of all the streams between two components. @param {Graph} graph */
function merge({ components, streams }) {
  const known = new Set(components.map((it) => it.id));
  /** @type {Map<string, Link>} */
  const edges = new Map();
  for (const stream of streams.filter(({ from, to }) => known.has(from) && known.has(to))) {
    const { from, to } = stream;
    const edge = edges.get(JSON.stringify([from, to])) ?? { from, to, streams: [], perSec: 0 };
    edges.set(JSON.stringify([from, to]), { from, to, streams: [...edge.streams, stream], perSec: edge.perSec + stream.perSec });
  }
  return [...edges.values()];
}

/** @param {GraphComponent} component @param {Finding} [finding] @returns {Tone} */
function toneOf({ type, state, capacity, queueFill, failedPerSec }, finding) {
  const tones = [capacityTone(type === "spout" ? 0 : capacity), queueTone(queueFill)];
  if (tones.includes("bad") || finding?.severity === "critical" || ["restarting", "outage"].includes(state)) return "bad";
  if (tones.includes("warn") || finding || failedPerSec > 0 || ["backpressure", "max_pending"].includes(state)) return "warn";
  return ["inactive", "unknown", "finished", "starting"].includes(state) ? "plain" : "good";
}

/** @param {GraphComponent} it */
const rateOf = (it) => format.rate(it.type === "spout" ? it.emittedPerSec : it.executedPerSec);

/** @param {GraphComponent} it */
function describe(it) {
  const load = it.type === "spout" ? "" : `, capacity ${format.percent(it.capacity)}, queue ${format.percent(it.queueFill)}`;
  return `${it.id}: ${it.type}, ${format.plural(it.executors, "executor")}, ${format.words(it.state)}, ${rateOf(it)}, latency ${format.millis(it.latencyMs)}${load}`;
}

/** @param {number} x @param {number} y @param {number} width @param {number} share @param {Tone} tone */
function bar(x, y, width, share, tone) {
  return h("g.bar-of", { class: tone },
    h("rect.track", { x, y, width, height: 4, rx: 2 }), h("rect.fill", { x, y, width: width * Math.min(1, share || 0), height: 4, rx: 2 }));
}

/** @param {GraphComponent} it */
function roomyBox(it) {
  const left = 13;
  const right = ROOMY.width - 13;
  /** @param {number} y @param {string} name @param {string} value @param {Child} [between] */
  const row = (y, name, value, between) => [h("text.small", { x: left, y }, name), between, h("text.small.end", { x: right, y }, value)];
  return [
    h("text.id", { x: left, y: 21 }, format.shorten(it.id, 15)),
    h("text.small.end", { x: right, y: 21 }, `×${it.executors}`),
    h("text.figure", { x: left, y: 41 }, rateOf(it)),
    h("text.small.end", { x: right, y: 41 }, format.millis(it.latencyMs)),
    it.type === "spout"
      ? [row(59, "acked", format.rate(it.ackedPerSec)), row(73, "spout", format.words(it.state))]
      : [
        row(59, "capacity", format.percent(it.capacity), bar(62, 53.5, 56, it.capacity, capacityTone(it.capacity))),
        row(73, "queue", format.percent(it.queueFill), bar(62, 67.5, 56, it.queueFill, queueTone(it.queueFill))),
      ],
  ];
}

/** @param {GraphComponent} it */
function denseBox(it) {
  return [
    h("text.id", { x: 10, y: 17 }, format.shorten(it.id, 14)),
    h("text.small", { x: 10, y: 31 }, rateOf(it)),
    h("text.small", { x: 10, y: 44 }, format.millis(it.latencyMs)),
    it.type !== "spout" && [bar(62, 25, 44, it.capacity, capacityTone(it.capacity)), bar(62, 38, 44, it.queueFill, queueTone(it.queueFill))],
  ];
}

/** @param {GraphStream} it */
const groupingOf = (it) => format.words(it.grouping) + (it.fields?.length ? ` (${it.fields.join(", ")})` : "");

/** @param {Link} edge */
const about = (edge) => h("title", null, edge.streams.map((it) =>
  `${it.from} → ${it.to}, stream ${it.stream}, ${groupingOf(it)}: ${format.rate(it.perSec)}`).join("\n"));

/** @param {Link} edge @param {{x: number, y: number}[]} route @param {number} busiest @param {typeof ROOMY} sizes */
function line(edge, route, busiest, sizes) {
  const tip = route[route.length - 1];
  const points = [...route.slice(0, -1), { x: tip.x - ARROW, y: tip.y }];
  const curves = points.slice(1).map(({ x, y }, index) => {
    const from = points[index];
    const middle = (points[index].x + x) / 2;
    return `C${middle} ${from.y} ${middle} ${y} ${x} ${y}`;
  });
  const thickness = 1.2 + (sizes === DENSE ? 1.3 : 2.3) * Math.sqrt(edge.perSec / busiest);
  return [
    about(edge),
    h("path.line", { d: `M${points[0].x} ${points[0].y}${curves.join("")}`, "stroke-width": thickness.toFixed(1), class: !edge.perSec && "idle" }),
    h("path.tip", { d: `M${tip.x} ${tip.y}l${-ARROW - 1} -4.5v9z` }),
  ];
}

/** @param {Link} edge @param {{x: number, y: number} | null} at @param {typeof ROOMY} sizes */
function label(edge, at, sizes) {
  const { width, height } = LABEL;
  return at && h("g", { transform: `translate(${at.x - 3} ${at.y})` }, about(edge),
    h("rect", { x: -width / 2 + 2, y: -height / 2, width: width - 4, height, rx: height / 2 }),
    h("text", { y: 3.7 }, format.rate(edge.perSec)),
    sizes === ROOMY && h("text.grouping", { y: 20 }, format.shorten(format.words(edge.streams[0].grouping).replace("local or shuffle", "local"), 12)));
}

/** @param {typeof ROOMY} sizes */
function legend(sizes) {
  const keys = [["good", "keeping up"], ["warn", "busy or backed up"], ["bad", "at its limit"]];
  return h("span.legend", null, sizes === DENSE && h("span", null, "bars: capacity, queue"), keys.map(([tone, meaning]) => h("span.key", { class: tone }, meaning)));
}
