// One key's state in a running bolt, which is read again with each update of the page.

import { get, messageOf, path } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { json } from "../lib/format.js";
import { READ_ONLY } from "./actions.js";
import { submitted } from "./basics.js";
import { Table } from "./table.js";

/** @typedef {{name: string, index: number, value: unknown}} StateRow */

export class StateView {
  /** The values of the key that is looked up. @type {string[] | null} */
  #key = null;
  /** @type {KeyState | null} */
  #found = null;
  #error = "";
  /** @type {Table<StateRow>} */
  #table = new Table("State", (row) => `${row.name} ${row.index}`, 10);

  /** @param {string} route the component's @param {AbortSignal} signal */
  async load(route, signal) {
    const key = this.#key;
    if (!key) return;
    try {
      const found = await get(`${route}/state?${key.map((value) => path`key=${value}`).join("&")}`, signal);
      if (key !== this.#key) return;
      this.#found = found;
      this.#error = found.cut ? "It is too large to show whole." : "";
    } catch (error) {
      if (signal.aborted || key !== this.#key) return;
      this.#found = null;
      this.#error = messageOf(error);
    }
  }

  /** @param {string[]} fields those of the bolt's key */
  view(fields) {
    const isReader = app.access === "read";
    const onsubmit = submitted((values) => {
      this.#key = values.getAll("key").map(String);
      this.#found = null;
      this.#error = "";
      app.refresh();
    });
    const none = this.#found ? "This key has no state." : "Look up what the bolt has for a key.";
    return this.#table.view([
      { title: "Name", value: (row) => row.name },
      { title: "Value", kind: "prose", value: (row) => json(row.value), cell: (row) => h("code", null, json(row.value)) },
    ], rowsOf(this.#found?.state ?? null), none, [
      h("span.alarm", null, this.#error),
      h("form", { onsubmit },
        fields.map((field) => h("input", { name: "key", placeholder: field, "aria-label": field, disabled: isReader })),
        h("button", { disabled: isReader, title: isReader && READ_ONLY }, "Look up")),
    ]);
  }
}

/** Gives a row to each state, and to each item of one that is a list.
 * @param {unknown} state @returns {StateRow[]} */
function rowsOf(state) {
  if (state === null) return [];
  const named = typeof state === "object" && !Array.isArray(state) ? Object.entries(state) : [["state", state]];
  return named.flatMap(([name, all]) =>
    (Array.isArray(all) && all.length > 0 ? all : [all]).map((value, index) => ({ name: String(name), index, value })));
}
