// Sampled tuples of a running component. Sampling ends by itself soon after the page stops asking.

import { get, messageOf, path } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { clock, json, shorten } from "../lib/format.js";
import { badge } from "./basics.js";
import { Table } from "./table.js";

const MAX_TUPLES = 100;
const MAX_VALUE_CHARS = 500;

export class TapView {
  /** The latest first. @type {(Tuple & {id: number})[]} */
  #tuples = [];
  #count = 0;
  #cursor = "";
  #isOn = false;
  #error = "";
  /** @type {Table<Tuple & {id: number}>} */
  #table = new Table("Live tuples", (row) => row.id, 10);

  /** @param {string} route the component's @param {AbortSignal} signal */
  async load(route, signal) {
    if (!this.#isOn) return;
    try {
      /** @type {{tuples: Tuple[], cursor: string}} */
      const { tuples, cursor } = await get(route + path`/tap?cursor=${this.#cursor}`, signal);
      const added = tuples.map((tuple) => ({ ...tuple, id: this.#count++ })).reverse();
      if (this.#isOn) this.#tuples = [...added, ...this.#tuples].slice(0, MAX_TUPLES);
      [this.#cursor, this.#error] = [cursor, ""];
    } catch (error) {
      if (!signal.aborted) this.#error = messageOf(error);
    }
  }

  view() {
    const toggle = () => {
      [this.#isOn, this.#cursor, this.#error] = [!this.#isOn, "", ""];
      app.redraw();
      if (this.#isOn) app.refresh();
    };
    const values = (/** @type {Tuple} */ tuple) => tuple.values.map((value, index) =>
      h("span.datum", null, h("span.quiet", null, `${tuple.fields[index] ?? index} `), shorten(json(value), MAX_VALUE_CHARS), " "));
    return this.#table.view([
      { title: "Time", value: (row) => row.unixMs, cell: (row) => clock(row.unixMs) },
      { title: "Task", value: (row) => row.task },
      { title: "Stream", value: (row) => row.stream,
        cell: (row) => [badge(row.direction), row.direction === "in" ? ` ${row.source} / ${row.stream}` : ` ${row.stream}`] },
      { title: "Values", kind: "prose", value: (row) => json(row.values), cell: (row) => h("code", null, values(row), row.cut && badge("shortened")) },
    ], this.#tuples, this.#isOn ? "Waiting for a tuple…" : "Take a sample of what passes through this component.", [
      h("span.alarm", null, this.#error),
      h("button", { onclick: toggle, "aria-pressed": String(this.#isOn) }, this.#isOn ? "Stop sampling" : "Start sampling"),
    ]);
  }
}
