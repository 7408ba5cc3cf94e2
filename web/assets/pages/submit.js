// Submits a topology: a YAML file with or without its resources folder, or a bundle.

import { ApiError, messageOf, post } from "../lib/api.js";
import { app, toast } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { links } from "../lib/route.js";
import { pack } from "../lib/tar.js";
import { READ_ONLY } from "../parts/actions.js";
import { checkbox, field, heading, notice, submitted } from "../parts/basics.js";

/**
 * The node's own limit on an upload. It is checked here too, so that nobody waits for a refusal.
 */
const MAX_UPLOAD_BYTES = 2 ** 30;

/** @param {File} file @param {File[]} resources */
async function bodyOf(file, resources) {
  const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  const isBundle = first === 0x1f && second === 0x8b;
  if (isBundle && resources.length > 0) throw new Error("A bundle holds its own resources. Choose no folder with it.");
  if (resources.length === 0) return file.slice(0, file.size, isBundle ? "application/gzip" : "application/yaml");
  const inside = (/** @type {File} */ it) => it.webkitRelativePath.replace(/^[^/]*/, "resources");
  return pack([["topology.yaml", file], ...resources.map((it) => /** @type {[string, Blob]} */ ([inside(it), it]))]);
}

/** @param {FormData} values */
function queryOf(values) {
  const query = new URLSearchParams();
  const text = (/** @type {string} */ name) => String(values.get(name)).trim();
  if (text("name")) query.set("name", text("name"));
  for (const line of text("config").split("\n")) if (line.trim()) query.append("config", line.trim());
  for (const flag of ["inactive", "resume"]) if (values.has(flag)) query.set(flag, "true");
  return query;
}

/** @param {unknown} error */
function explain(error) {
  // A browser refuses to read a file that was saved after it was chosen.
  if (error instanceof DOMException) return "A file has changed or gone since it was chosen. Choose it again.";
  const isUnknown = error instanceof ApiError && error.status === 0;
  return isUnknown ? "The upload broke off. See on the cluster's page whether it arrived, or choose the file again." : messageOf(error);
}

/** @returns {Page} */
export function submitPage() {
  let isBusy = false;
  /** @type {Child} */
  let outcome = null;

  /** @param {FormData} values @param {HTMLFormElement} form */
  async function submit(values, form) {
    if (isBusy) return;
    isBusy = true;
    outcome = null;
    app.redraw();
    try {
      const [[file], resources] = [...form.querySelectorAll("input")].slice(0, 2).map((input) => [...(input.files ?? [])]);
      const body = await bodyOf(file, resources);
      if (body.size > MAX_UPLOAD_BYTES) throw new Error("An upload may have at most 1 GiB.");
      /** @type {{name: string, warnings: string[], notes: string[]}} */
      const { name, warnings, notes } = await post(`topology?${queryOf(values)}`, body);
      const remarks = [...warnings, ...notes];
      toast(`Submitted ${name}.`);
      if (remarks.length === 0 && form.isConnected) location.hash = links.topology(name);
      outcome = notice("warn", h("strong", null, "Submitted ", h("a", { href: links.topology(name) }, name), "."), remarks.map((it) => h("pre", null, it)));
    } catch (error) {
      outcome = notice("bad", h("pre", null, explain(error)));
      if (!form.isConnected) toast(explain(error));
    }
    isBusy = false;
    app.redraw();
  }

  return {
    crumbs: [["Cluster", links.cluster()], ["Submit"]],
    load: async () => {},
    view: () => h("div.page.slim", null,
      heading("Submit a topology", null, ["It runs on the cluster's nodes, as their user."]),
      app.access === "read" ? notice("info", READ_ONLY) : h("form.card.padded", { onsubmit: submitted(submit) },
        field("Topology file or bundle", { type: "file", name: "file", required: true }, "YAML, or a bundle as a tar.gz. A Rust program is submitted with storm-node submit."),
        field("Resources folder", { type: "file", name: "resources", webkitdirectory: true }, "Optional. Scripts and data that ship with a YAML file."),
        field("Name", { name: "name" }, "Optional. Replaces the file's own."),
        h("label.field", null, h("span", null, "Configuration"), h("textarea", { name: "config", rows: 3, placeholder: "topology.workers=3", spellcheck: "false" }),
          h("small", null, "Optional. One KEY=VALUE a line.")),
        checkbox("inactive", "Start with its spouts stopped"),
        checkbox("resume", "Resume from the checkpoint of the killed topology of this name"),
        h("div", { role: "alert" }, outcome),
        h("div.buttons", null, h("button.solid", { "aria-disabled": isBusy && "true" }, isBusy ? "Uploading…" : "Submit")))),
  };
}
