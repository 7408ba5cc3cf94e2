// Shortcuts. Everything that they do can also be reached with Tab and Enter.

import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { WINDOWS, here, links } from "../lib/route.js";
import { openDialog } from "./dialog.js";

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);

/** @type {[keys: string[], does: string, act: (index: number) => void][]} */
const SHORTCUTS = [
  [["c"], "Go to the cluster", () => (location.hash = links.cluster())],
  [["u"], "Go up one level", () => find(".bar nav a").at(-1)?.click()],
  [["/"], "Search or filter", () => find("input[type=search]")[0]?.focus()],
  [["1", "2", "3", "4"], "Choose the time window", (index) => (location.hash = here({ window: WINDOWS[index][0] }))],
  [["p"], "Pause or resume updates", togglePause],
  [["?"], "Show this list", showKeys],
];

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const shortcut = SHORTCUTS.find(([keys]) => keys.includes(event.key));
  if (!shortcut || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  shortcut[2](shortcut[0].indexOf(event.key));
}

export function togglePause() {
  app.paused = !app.paused;
  if (!app.paused) app.refresh();
  app.redraw();
}

export function showKeys() {
  const rows = [...SHORTCUTS, /** @type {const} */ ([["←", "→"], "Move along a chart"])];
  openDialog({
    title: "Keyboard shortcuts",
    body: h("dl.shortcuts", null, rows.map(([keys, does]) => [h("dt", null, keys.map((key) => h("kbd", null, key))), h("dd", null, does)])),
  });
}
