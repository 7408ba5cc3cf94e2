// A table that sorts by any column and, once it is long, filters and shows only its first rows.

import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { card } from "./basics.js";

const FILTER_FROM = 11;
const collator = new Intl.Collator("en", { numeric: true });

/** @template Row */
export class Table {
  #sort = "";
  #descending = false;
  #filter = "";
  #showsAll = false;

  /** @param {string} title @param {(row: Row) => string | number} key @param {number} [shown] */
  constructor(title, key, shown = 25) {
    this.title = title;
    this.key = key;
    this.shown = shown;
  }

  /** @param {(Column<Row> | false)[]} wanted @param {Row[]} rows @param {Child} [none] @param {Child} [tools] */
  view(wanted, rows, none = "None.", tools) {
    const columns = wanted.filter((column) => column !== false);
    const found = this.#arrange(columns, rows);
    const shown = this.#showsAll ? found : found.slice(0, this.shown);
    const filter = (rows.length >= FILTER_FROM || this.#filter) && h("input", {
      type: "search", placeholder: "Filter", "aria-label": `Filter ${this.title}`,
      oninput: (/** @type {{target: HTMLInputElement}} */ { target }) => this.#change(() => (this.#filter = target.value)),
    });
    return card(this.title, [tools, filter],
      found.length === 0 && h("div.none", null, rows.length ? "Nothing matches the filter." : none),
      found.length > 0 && h("div.scroll", null, h("table", null,
        h("thead", null, h("tr", null, columns.map((column) => this.#header(column)))),
        h("tbody", null, shown.map((row) => h("tr", { key: this.key(row) }, columns.map((column) =>
          h("td", { key: column.title, class: column.kind }, column.cell ? column.cell(row) : column.value(row)))))))),
      found.length > this.shown && h("button.more", { onclick: () => this.#change(() => (this.#showsAll = !this.#showsAll)) },
        this.#showsAll ? "Show fewer" : `Show all ${count(found.length)}`));
  }

  /** @param {Column<Row>[]} columns @param {Row[]} rows */
  #arrange(columns, rows) {
    const sought = this.#filter.trim().toLowerCase();
    const texts = columns.filter((column) => column.kind !== "number");
    const found = rows.filter((row) => !sought || texts.some((it) => String(it.value(row) ?? "").toLowerCase().includes(sought)));
    const by = columns.find((column) => column.title === this.#sort);
    if (!by) return found;
    return found.sort((first, second) => {
      const [a, b] = (this.#descending ? [second, first] : [first, second]).map((row) => by.value(row) ?? -1);
      return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b));
    });
  }

  /** @param {Column<Row>} column */
  #header({ title, hint, kind }) {
    const isSorted = title === this.#sort;
    const sort = () => {
      this.#descending = isSorted ? !this.#descending : kind === "number";
      this.#sort = title;
    };
    return h("th", { key: title, scope: "col", class: kind, "aria-sort": isSorted && (this.#descending ? "descending" : "ascending") },
      h("button", { title: hint, onclick: () => this.#change(sort) }, title));
  }

  /** @param {() => unknown} change */
  #change(change) {
    change();
    app.redraw();
  }
}

/**
 * @template Row
 * @param {string} title @param {(row: Row) => number | null | undefined} value
 * @param {(value: number | null) => Child} [show] @param {string} [hint] @returns {Column<Row>}
 */
export function numeric(title, value, show = count, hint) {
  return { title, hint, kind: "number", value: (row) => value(row) ?? null, cell: (row) => show(value(row) ?? null) };
}

/**
 * @template Row
 * @param {string} title @param {(row: Row) => string} value @param {(row: Row) => string | false} href
 * @returns {Column<Row>}
 */
export function linked(title, value, href) {
  return { title, value, cell: (row) => h(href(row) ? "a.name" : "span.name", { href: href(row), title: value(row) }, value(row)) };
}
