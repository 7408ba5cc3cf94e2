// The one modal dialog. The browser keeps the focus inside it, and gives it back afterwards.

import { messageOf } from "../lib/api.js";
import { app, toast } from "../lib/app.js";
import { h, render } from "../lib/dom.js";
import { notice, submitted } from "./basics.js";

/**
 * @typedef {object} Dialog
 * @property {string} title
 * @property {Child} body
 * @property {string} [verb] on the button that confirms
 * @property {boolean} [dangerous]
 * @property {(values: FormData) => Promise<string>} [act] gives what to tell the user
 */

export function closeDialog() {
  document.querySelector("dialog")?.close();
}

/** A refusal is shown in the dialog, which keeps what was typed. @param {Dialog} dialog */
export function openDialog({ title, body, verb, dangerous, act }) {
  const element = document.body.appendChild(document.createElement("dialog"));
  let isBusy = false;
  let refusal = "";
  const confirm = async (/** @type {FormData} */ values) => {
    if (isBusy || !act) return;
    isBusy = true;
    refusal = "";
    draw();
    try {
      toast(await act(values));
      element.close();
      app.refresh();
    } catch (error) {
      isBusy = false;
      refusal = messageOf(error);
      if (element.open) draw();
      else toast(refusal);
    }
  };
  const draw = () => render(element, h("form", { onsubmit: submitted(confirm) },
    h("h2", null, title),
    body,
    h("div", { role: "alert" }, refusal && notice("bad", h("pre", null, refusal))),
    h("div.buttons", null,
      // Cancel has the focus, so that a stray Enter destroys nothing.
      h("button", { type: "button", autofocus: dangerous, onclick: () => element.close() }, act ? "Cancel" : "Close"),
      act && h(dangerous ? "button.danger.solid" : "button.solid", { "aria-disabled": isBusy && "true" }, verb))));
  draw();
  element.ariaLabel = title;
  element.onclose = () => element.remove();
  element.showModal();
}
