// One node and the workers that it runs.

import { get, path } from "../lib/api.js";
import * as format from "../lib/format.js";
import { links } from "../lib/route.js";
import { nodeActions } from "../parts/actions.js";
import { heading, notice, state, tile, tiles } from "../parts/basics.js";
import { workerList } from "../parts/lists.js";
import { labelsOf } from "./cluster.js";

/** @param {string} id @returns {Page} */
export function nodePage(id) {
  /** @type {Supervisor} */
  let node;
  /** @type {Worker_[]} */
  let workers;
  const workersView = workerList("topology");

  return {
    get crumbs() {
      return /** @type {Page["crumbs"]} */ ([["Cluster", links.cluster()], [node?.address ?? "Node"]]);
    },
    async load(signal) {
      ({ supervisors: [node], workers } = await get(path`supervisor?id=${id}`, signal));
    },
    view: () => [
      heading(node.address, [state(node.status), state(node.role)],
        [`storm-node ${node.version}`, node.platform, node.java, `id ${node.id}`, labelsOf(node)], nodeActions(node)),
      node.status === "lost" && notice("bad", `It was last heard ${format.duration(node.lastHeardSecs)} ago. Start it again, or remove it if it is gone for good.`),
      tiles(
        tile("Uptime", format.duration(node.status === "lost" ? null : node.uptimeSeconds)),
        tile("Slots used", `${node.slotsUsed} of ${node.slotsTotal}`),
        tile("Cores", format.count(node.totalCpu / 100)),
        tile("Host memory", format.bytes(node.totalMem * 2 ** 20)),
        tile("Workers' memory", format.bytes(workers.reduce((sum, worker) => sum + (worker.memoryBytes ?? 0), 0)))),
      workersView(workers, "It runs no worker."),
    ],
  };
}
