// Sampled tuples of a running component. Sampling ends by itself soon after the page stops asking.

import { get, messageOf, path } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { clock, json, shorten } from "../lib/format.js";
import { READ_ONLY } from "./actions.js";
import { badge } from "./basics.js";
import { Table } from "./table.js";

const MAX_TUPLES = 100;
const MAX_VALUE_CHARS = 500;

export class TapView {
  /** The samples, the latest first. @type {(Tuple & {id: number})[]} */
  #tuples = [];
  #count = 0;
  #cursor = "";
  #isOn = false;
  #error = "";
  /** The direction to sample, or empty to let the node choose. */
  #direction = "";
  /** @type {Table<Tuple & {id: number}>} */
  #table = new Table("Live tuples", (row) => row.id, 10);

  /** @param {string} route the component's @param {AbortSignal} signal */
  async load(route, signal) {
    if (!this.#isOn) return;
    try {
      /** @type {{tuples: Tuple[], cursor: string, direction: string, incomplete: string[]}} */
      const { tuples, cursor, direction, incomplete } = await get(route + path`/tap?cursor=${this.#cursor}&direction=${this.#direction}`, signal);
      const added = tuples.map((tuple) => ({ ...tuple, id: this.#count++ })).reverse();
      if (this.#isOn) this.#tuples = [...added, ...this.#tuples].slice(0, MAX_TUPLES);
      this.#cursor = cursor;
      this.#direction = direction;
      this.#error = incomplete.join("; ");
    } catch (error) {
      if (!signal.aborted) this.#error = messageOf(error);
    }
  }

  /** @param {boolean} hasInputs */
  view(hasInputs) {
    const turn = () => {
      this.#direction = this.#direction === "in" ? "out" : "in";
      this.#cursor = "";
      this.#tuples = [];
      app.refresh();
    };
    const isReader = app.access === "read";
    const toggle = () => {
      this.#isOn = !this.#isOn;
      this.#cursor = "";
      this.#error = "";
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
      this.#isOn && hasInputs && this.#direction && h("button", { onclick: turn }, this.#direction === "in" ? "Show what it emits" : "Show what it receives"),
      h("button", { onclick: toggle, disabled: isReader, title: isReader && READ_ONLY, "aria-pressed": String(this.#isOn) }, this.#isOn ? "Stop sampling" : "Start sampling"),
    ]);
  }
}
