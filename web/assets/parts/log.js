// Follows one log as it is written, or searches it. The search is part of the page's link.

import { get, messageOf, path } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { here, parameter } from "../lib/route.js";
import { card, notice, submitted } from "./basics.js";

const FIRST_LINES = 300;
const MAX_LINES = 2000;
const MAX_LINE_CHARS = 4000;
/** A reply longer than this means that the log outruns its reader, so the view skips to the end. */
const BEHIND_CHARS = 200_000;

export class LogView {
  /**
   * Each line has a number, so that it stays the same element as older ones go. @type {{id: number,
   * text: string}[]}
   */
  #lines = [];
  #count = 0;
  #cursor = "";
  #source = "";
  #search = "";
  #error = "";
  #follows = true;
  #isBehind = false;

  /** @param {string} link the log's route, as the API gives it @param {AbortSignal} signal */
  async load(link, signal) {
    const route = link.replace("/api/v1/", "");
    const search = parameter("search");
    const source = route + (search ? path`?search=${search}&tail=${MAX_LINES}` : "");
    const isNew = source !== this.#source;
    // Lines that the user has scrolled up to stay where they are.
    if (!isNew && (search || !this.#follows)) return;
    const skips = isNew || this.#isBehind;
    if (isNew) this.#begin(search ?? "");
    try {
      const reply = await get(search ? source : route + (skips ? `?tail=${FIRST_LINES}` : path`?cursor=${this.#cursor}`), signal);
      if (skips && !isNew) this.#add("… lines were skipped to keep up. A search finds them.");
      this.#add(reply.text);
      this.#source = source;
      this.#cursor = reply.cursor;
      this.#error = "";
      this.#isBehind = !skips && reply.text.length > BEHIND_CHARS;
      if (reply.text) this.#scrollToEnd();
    } catch (error) {
      if (!signal.aborted) this.#error = messageOf(error);
    }
  }

  /** Forgets the last source, so that its lines never pass for this one's. @param {string} search */
  #begin(search) {
    this.#lines = [];
    this.#source = "";
    this.#follows = true;
    const input = document.querySelector("input[name=search]");
    if (input instanceof HTMLInputElement && search !== this.#search) input.value = search;
    this.#search = search;
  }

  /** @param {string} text */
  #add(text) {
    const lines = text ? text.replace(/\n$/, "").split("\n").slice(-MAX_LINES) : [];
    const cut = (/** @type {string} */ line) => (line.length > MAX_LINE_CHARS ? `${line.slice(0, MAX_LINE_CHARS)}…` : line);
    this.#lines = [...this.#lines, ...lines.map((line) => ({ id: this.#count++, text: cut(line) }))].slice(-MAX_LINES);
  }

  /** Scrolls to the end once the new lines are drawn. */
  #scrollToEnd() {
    app.afterDraw = () => {
      const element = document.querySelector(".log");
      if (this.#follows) element?.scrollTo({ top: element.scrollHeight });
    };
  }

  /** @param {boolean} follows */
  #follow(follows) {
    this.#follows = follows;
    if (follows) this.#scrollToEnd();
    app.redraw();
  }

  /** @param {Child} [tools] */
  view(tools) {
    const search = parameter("search") ?? "";
    const onsubmit = submitted((values) => {
      this.#source = "";
      location.hash = here({ search: String(values.get("search")) });
      app.refresh();
    });
    const onscroll = (/** @type {{target: Element}} */ { target }) => {
      const isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
      if (isAtEnd !== this.#follows) this.#follow(isAtEnd);
    };
    const onclear = (/** @type {{target: HTMLInputElement}} */ { target }) => target.value || (location.hash = here({ search: null }));
    return card("Log", [
      tools,
      h("form", { onsubmit, role: "search" },
        h("input", { type: "search", name: "search", value: search, placeholder: "Search this log", "aria-label": "Search this log", oninput: onclear }),
        h("button", null, "Search")),
      search
        ? h("span.quiet", { role: "status" }, this.#source && plural(this.#lines.length, "line"))
        : h("button", { "aria-pressed": String(this.#follows), onclick: () => this.#follow(!this.#follows) }, "Follow"),
    ],
    this.#error && notice("warn", this.#error),
    h("div.log", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Log lines", onscroll },
      this.#source && this.#lines.length === 0 && h("div.quiet", null, search ? "No line has this text." : "Nothing has been logged yet."),
      this.#lines.map(({ id, text }) => h("div", { key: id, class: /^.{0,40}?\b(ERROR|WARN)\b/.exec(text)?.[1].toLowerCase() },
        search ? marked(text, search) : text))));
  }
}

/** @param {string} text @param {string} search literal, and in either case */
function marked(text, search) {
  const pattern = new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((piece, index) => (index % 2 ? h("mark", null, piece) : piece));
}
