// Follows the link in the address bar: opens its page, keeps that loaded, and draws it.

import { ApiError, get, messageOf } from "./lib/api.js";
import { app } from "./lib/app.js";
import { render } from "./lib/dom.js";
import { Poller } from "./lib/poll.js";
import { parse } from "./lib/route.js";
import { clusterPage } from "./pages/cluster.js";
import { componentPage } from "./pages/component.js";
import { logsPage } from "./pages/logs.js";
import { nodePage } from "./pages/node.js";
import { submitPage } from "./pages/submit.js";
import { topologyPage } from "./pages/topology.js";
import { workerPage } from "./pages/worker.js";
import { closeDialog } from "./parts/dialog.js";
import { onKey } from "./parts/keys.js";
import { applyTheme, shell } from "./parts/shell.js";

/** @param {string[]} path @returns {Page} */
function pageAt([section, name, part, ...rest]) {
  if (!section) return clusterPage();
  if (section === "submit") return submitPage();
  if (section === "node" && name) return nodePage(name);
  if (section === "topology" && name) {
    if (!part) return topologyPage(name);
    if (part === "component" && rest[0]) return componentPage(name, rest[0]);
    if (part === "worker" && rest[0]) return workerPage(name, Number(rest[0]));
    if (part === "logs") return logsPage(name, rest[0], rest[1]);
  }
  const load = () => Promise.reject(new ApiError(404, "The dashboard has no page at this link."));
  return { crumbs: [["Not found"]], load, view: () => null };
}

function visit() {
  const { path } = parse(location.hash);
  return {
    path: JSON.stringify(path),
    page: pageAt(path),
    loadedMs: 0,
    failure: /** @type {ApiError | null} */ (null),
  };
}

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
let current = visit();
let isDrawDue = false;

const poller = new Poller(async (signal, fresh) => {
  const visited = current;
  const loadNodes = async () => {
    const { supervisors, lost } = await get("supervisor/summary", signal);
    app.nodes = [...supervisors, ...lost];
  };
  const outcomes = await Promise.allSettled([visited.page.load(signal, fresh), loadNodes()]);
  if (signal.aborted) return;
  const error = outcomes.find((outcome) => outcome.status === "rejected")?.reason;
  visited.failure = !error || error instanceof ApiError ? error : new ApiError(500, messageOf(error));
  if (!error) visited.loadedMs = Date.now();
  // What one token was shown is not kept for the next.
  if (app.access === "none") current = visit();
  app.redraw();
}, () => !app.paused && app.access !== "none");

function draw() {
  isDrawDue = false;
  document.title = [...current.page.crumbs.map(([label]) => label).reverse(), "storm-node"].join(" · ");
  render(root, shell(current));
  app.afterDraw?.();
  app.afterDraw = null;
}

app.refresh = () => void poller.now();
app.redraw = () => {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
};

addEventListener("hashchange", () => {
  const next = visit();
  if (next.path !== current.path) {
    current = next;
    closeDialog();
    draw();
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
  app.redraw();
  app.refresh();
});
addEventListener("keydown", onKey);
applyTheme();
draw();
app.refresh();
