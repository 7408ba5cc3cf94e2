// A topology's log files on every node, which outlast it, and one of them in full.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { links } from "../lib/route.js";
import { empty, heading, notice } from "../parts/basics.js";
import { LogView } from "../parts/log.js";

/** @param {string} name the topology's @param {string} [node] @param {string} [file] @returns {Page} */
export function logsPage(name, node, file) {
  /** @type {{topologyId: string, logs: LogFile[], incomplete: string[]}} */
  let listing;
  let link = "";
  const log = new LogView();
  const isShown = (/** @type {LogFile} */ it) => links.logs(name, it.link) === links.logs(name, link);

  return {
    crumbs: [["Cluster", links.cluster()], [name, links.topology(name)], ["Logs"]],
    async load(signal) {
      listing = await get(path`topology/${name}/logs`, signal);
      const { topologyId, logs } = listing;
      // The link has the topology's id, since a killed topology no longer has its name.
      if (node && file) link = path`/api/v1/topology/${topologyId}/logs/${node}/${file}`;
      else link = (logs.find((it) => it.link === link) ?? logs.find((it) => it.file.startsWith("worker")) ?? logs[0])?.link ?? "";
      if (link) await log.load(link, signal);
    },
    view: () => [
      heading(`Logs of ${name}`, null, [listing.topologyId]),
      listing.incomplete.map((lack) => notice("warn", h("strong", null, "Incomplete: "), lack)),
      h("nav.files", { "aria-label": "Log files" }, listing.logs.map((it) =>
        h("a.button", { key: it.link, href: links.logs(name, it.link), "aria-current": isShown(it) && "true" }, it.file, h("span.quiet", null, it.supervisorAddress)))),
      link ? h("div.tall", null, log.view()) : h("section.card", null, empty("No logs yet", "They appear when a worker starts.")),
    ],
  };
}
