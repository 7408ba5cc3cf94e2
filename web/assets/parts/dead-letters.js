// A topology's oldest dead letters, and the buttons that replay or drop them all.

import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { links } from "../lib/route.js";
import { action } from "./actions.js";
import { Table, linked } from "./table.js";

/** The view shows nothing while there are no dead letters. @param {string} name */
export function deadLettersView(name) {
  /** @type {Table<DeadLetter & { index: number }>} */
  const table = new Table("Dead letters", (row) => row.index, 10);
  return (/** @type {string} */ id, /** @type {DeadLetters | null} */ page) => {
    if (!page?.count) return null;
    const all = format.plural(page.count, "dead letter");
    const send = (/** @type {string} */ route, /** @type {string} */ done) =>
      post(path`topology/${id}/dead-letters/${route}`).then(() => `${done} ${all}.`);
    const shown = page.next === null ? `It has ${all}.` : `These are the oldest ${page.deadLetters.length} of ${all}.`;
    return [
      table.view([
        { title: "Time", value: (row) => row.time },
        linked("Component", (row) => row.component, (row) => links.component(name, row.component)),
        { title: "Cause", kind: "prose", value: (row) => row.cause },
        { title: "Record", kind: "prose", value: (row) => JSON.stringify(row.record) },
      ], page.deadLetters.map((letter, index) => ({ ...letter, index }))),
      h("p", null, shown, " ",
        action(true, {
          verb: "Replay", title: `Replay ${all}?`, act: () => send("replay", "Replayed"),
          body: h("p", null, "The workers restart, and each record goes once to the component that refused it."),
        }), " ",
        action(true, {
          verb: "Clear", title: `Drop ${all}?`, dangerous: true, act: () => send("clear", "Dropped"),
          body: h("p", null, "The workers restart, and the records are gone for good."),
        })),
    ];
  };
}
