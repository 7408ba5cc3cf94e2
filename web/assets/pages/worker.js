// One worker: its process, its executors and its log.

import { ApiError, get, path } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { links, timeWindow } from "../lib/route.js";
import { heading, notice, state, tile, tiles, windowPicker } from "../parts/basics.js";
import { problemOf } from "../parts/lists.js";
import { LogView } from "../parts/log.js";
import { executorColumns } from "../parts/stats.js";
import { Table } from "../parts/table.js";

/** @param {string} name the topology's @param {number} index @returns {Page} */
export function workerPage(name, index) {
  /** @type {Worker_} */
  let worker;
  /** @type {Executor[]} */
  let executors;
  /** @type {Table<Executor>} */
  const table = new Table("Executors", (row) => row.id, 10);
  const log = new LogView();

  return {
    crumbs: [["Cluster", links.cluster()], [name, links.topology(name)], [`worker ${index}`]],
    async load(signal) {
      /** @type {TopologyPage} */
      const page = await get(path`topology/${name}?window=${timeWindow()}`, signal);
      const found = page.workers.find((it) => it.index === index);
      if (!found) throw new ApiError(404, `${name} has no worker ${index} on any node.`);
      worker = found;
      executors = page.executorStats.filter((it) => it.worker === index);
      if (app.access !== "read") await log.load(worker.workerLogLink, signal);
    },
    view: () => [
      heading(`Worker ${index}`, state(worker.state), [
        ["of ", h("a", { href: links.topology(name) }, name)], ["on ", h("a", { href: links.node(worker.supervisorId) }, worker.supervisorAddress)],
        `port ${worker.port}`, worker.pid !== null && `pid ${worker.pid}`,
      ], windowPicker()),
      problemOf(worker) && notice("bad", h("pre", null, problemOf(worker))),
      worker.lastError && worker.lastError !== problemOf(worker) && notice("warn", h("strong", null, "Its last failure"), h("pre", null, worker.lastError)),
      tiles(
        tile("Uptime", format.duration(worker.uptimeSeconds)),
        tile("Restarts", worker.restarts, null, worker.restarts ? "warn" : undefined),
        tile("Memory", format.bytes(worker.memoryBytes || null)),
        tile("State", format.bytes(worker.stateBytes)),
        tile("Executors", worker.executorsTotal)),
      table.view(executorColumns(name, executors), executors),
      app.access !== "read" && log.view(h("a", { href: links.logs(name, worker.workerLogLink) }, "All logs")),
    ],
  };
}
