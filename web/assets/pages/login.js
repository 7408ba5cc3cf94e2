// Asks for the token. It stays in this browser, for this node's address alone, and is no cookie.

import { get, messageOf } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { writeSetting } from "../lib/store.js";
import { checkbox, field, notice, submitted } from "../parts/basics.js";

let refusal = "";

export function signOut() {
  writeSetting("token", null);
  location.reload();
}

/** @param {FormData} values */
async function signIn(values) {
  const token = String(values.get("token")).trim();
  try {
    if (!/^[!-~]+$/.test(token)) throw new Error("a token is one line of ASCII with no spaces");
    writeSetting("token", token, values.has("stay"));
    await get("cluster/summary", new AbortController().signal);
    refusal = "";
    app.refresh();
  } catch (error) {
    writeSetting("token", null);
    refusal = `Not signed in: ${messageOf(error)}`;
  }
  app.redraw();
}

export function loginView() {
  return h("form.card.lone.login", { onsubmit: submitted(signIn) },
    h("h1", null, "Sign in"),
    h("p.quiet", null, "Paste what is in the cluster's token file. The read-only token shows figures, but no record, key or log, and changes nothing."),
    field("Token", { type: "password", name: "token", required: true, autofocus: true, autocomplete: "current-password" }),
    checkbox("stay", "Stay signed in on this browser"),
    h("div", { role: "alert" }, refusal && notice("bad", refusal)),
    h("button.solid", null, "Sign in"));
}
