// The small pieces that every page is made of.

import { toast } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { percent, words } from "../lib/format.js";
import { WINDOWS, here, timeWindow } from "../lib/route.js";

/** @type {Map<string, Tone>} */
const TONES = new Map(/** @type {[Tone, string][]} */ ([
  ["good", "active up running updated"],
  ["info", "leader rebalancing starting preparing assigned switching on_trial"],
  ["warn", "draining backpressure max_pending stopping unknown reverting reverted"],
  ["bad", "killed lost halted backing_off outage restarting"],
]).flatMap(([tone, states]) => states.split(" ").map((state) => /** @type {const} */ ([state, tone]))));

/** @param {string} text @param {Tone} [tone] */
export const badge = (text, tone = "plain") => h("span.badge", { class: tone }, text);

/** The state of a topology, node, worker or executor. @param {string} name */
export const state = (name) => badge(words(name), TONES.get(name.toLowerCase()));

/** @param {Tone} tone @param {Child[]} content */
export const notice = (tone, ...content) => h("div.notice", { class: tone }, content);

/** @param {string} title @param {Child} detail @param {Child} [action] */
export const empty = (title, detail, action) => h("div.empty", null, h("strong", null, title), h("p", null, detail), action);

/** @param {string} title @param {Child} tools @param {Child[]} content */
export function card(title, tools, ...content) {
  return h("section.card", { key: title, "aria-label": title },
    h("header", null, h("h2", null, title), h("div.tools", null, tools)), content);
}

/** @param {string} title @param {Child} badges @param {Child[]} facts @param {Child} [actions] */
export function heading(title, badges, facts, actions) {
  return h("div.heading", null,
    h("div", null, h("div.title", null, h("h1", null, title), badges),
      h("p.facts", null, facts.map((fact) => fact && h("span", null, fact)))),
    h("div.buttons", null, actions));
}

/** @param {string} label @param {Child} value @param {Child} [note] @param {Tone} [tone] */
export function tile(label, value, note, tone) {
  return h("div.tile", { class: tone }, h("dt", null, label), h("dd.value", null, value), h("dd.note", null, note));
}

/** @param {Child[]} all */
export const tiles = (...all) => h("dl.tiles", null, all);

/** @param {number} capacity @returns {Tone} */
export const capacityTone = (capacity) => (capacity >= 0.9 ? "bad" : capacity >= 0.7 ? "warn" : "good");

/** A full queue alone is a warning: the bolt may only be waiting for the next one.
 * @param {number} fill @returns {Tone} */
export const queueTone = (fill) => (fill >= 0.5 ? "warn" : "good");

/** @param {number} share @param {Tone} tone @param {string} [text] */
export function meter(share, tone, text = percent(share)) {
  return h("span.meter", { class: tone }, h("span", null, text),
    h("span.track", null, h("span.fill", { style: { width: percent(Math.min(1, share || 0)) } })));
}

export function windowPicker() {
  return h("nav.segments", { "aria-label": "Time window" }, WINDOWS.map(([value, label]) =>
    h("a", { href: here({ window: value }), "aria-current": value === timeWindow() && "true" }, label)));
}

/** A command with a button that copies it. @param {string} text */
export function command(text) {
  const copy = async (/** @type {{currentTarget: HTMLElement}} */ { currentTarget }) => {
    getSelection()?.selectAllChildren(currentTarget.previousElementSibling ?? currentTarget);
    try {
      await navigator.clipboard.writeText(text);
      getSelection()?.removeAllRanges();
      toast("Copied.");
    } catch {
      toast("The command is selected. Press Ctrl+C or ⌘C to copy it.");
    }
  };
  return h("div.command", null, h("code", null, text), h("button", { type: "button", onclick: copy }, "Copy"));
}

/** @param {string} label @param {Attrs} attrs @param {string} [hint] */
export function field(label, attrs, hint) {
  return h("label.field", null, h("span", null, label), h("input", { autocomplete: "off", ...attrs }), hint && h("small", null, hint));
}

/** @param {string} name @param {string} label */
export const checkbox = (name, label) => h("label.check", null, h("input", { type: "checkbox", name }), label);

/** A form's handler that gets its values. @param {(values: FormData, form: HTMLFormElement) => unknown} act */
export function submitted(act) {
  return (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const form = /** @type {HTMLFormElement} */ (event.target);
    act(new FormData(form), form);
  };
}

/** A notice to put above a part of a page that shows its last good value. @param {string} error */
export const notUpdated = (error) => error && notice("warn", `Not updated: ${error}`);
