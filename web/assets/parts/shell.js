// What surrounds every page: the bar, and what is said when the data is missing or old.

import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { links } from "../lib/route.js";
import { writeSetting, readSetting } from "../lib/store.js";
import { loginView, signOut } from "../pages/login.js";
import { badge, empty, notice } from "./basics.js";
import { showKeys, togglePause } from "./keys.js";

/** @typedef {{path: string, page: Page, loadedMs: number, failure: import("../lib/api.js").ApiError | null}} Visit */

export function applyTheme() {
  document.documentElement.dataset.theme = readSetting("theme") ?? "";
}

function switchTheme() {
  const [usual, other] = matchMedia("(prefers-color-scheme: dark)").matches ? ["dark", "light"] : ["light", "dark"];
  writeSetting("theme", (readSetting("theme") ?? usual) === usual ? other : null);
  applyTheme();
}

/** @param {Visit} visit */
export function shell(visit) {
  const isLocked = app.access === "none";
  const isOld = !isLocked && visit.failure && visit.failure.status !== 404 && visit.loadedMs > 0;
  return [
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to content"),
    h("header.bar", null,
      h("a.brand", { href: links.cluster() }, h("img", { src: "assets/icon.svg", alt: "", width: 24, height: 24 }), h("span", null, "storm-node")),
      h("nav", { "aria-label": "Breadcrumbs" }, !isLocked && crumbs(visit.page)),
      !isLocked && refreshButton(visit),
      app.access === "read" && badge("read-only", "info"),
      h("button.icon", { onclick: switchTheme, "aria-label": "Switch between light and dark", title: "Light or dark" }, "◐"),
      h("button.icon.keys", { onclick: showKeys, "aria-label": "Keyboard shortcuts", title: "Keyboard shortcuts" }, "?"),
      !isLocked && readSetting("token") && h("button", { onclick: signOut }, "Sign out")),
    h("div.alerts", { role: "alert" }, !isLocked && alerts(visit)),
    h("main", { key: visit.path, tabindex: -1, class: isOld && "old" }, isLocked ? h("div", { key: "login" }, loginView()) : content(visit)),
    h("div.toast", { role: "status" }, app.toast && h("span", null, app.toast)),
  ];
}

/** @param {Page} page */
function crumbs(page) {
  return page.crumbs.map(([label, href]) => (href ? h("a", { href }, label) : h("span", { "aria-current": "page" }, label)));
}

/** @param {Visit} visit */
function refreshButton({ failure }) {
  const isStale = app.stale || (failure && failure.status !== 404);
  const [label, tone] = app.paused ? ["Paused", "plain"] : failure?.status === 0 ? ["Offline", "bad"] : isStale ? ["Stale", "warn"] : ["Live", "good"];
  return h("button.pulse", { class: tone, onclick: togglePause, title: app.paused ? "Resume updates" : "Pause updates" }, label);
}

/** @param {Visit} visit */
function alerts({ failure, loadedMs }) {
  const age = loadedMs > 0 && ` What you see is from ${clock(loadedMs)}.`;
  if (failure?.status === 0) return notice("bad", h("strong", null, failure.message), age, app.paused ? "" : " Trying again.", otherNodes());
  if (failure && loadedMs > 0 && failure.status !== 404) return notice("bad", h("strong", null, "The last update failed: "), failure.message, ".", age);
  return app.stale && notice("warn", h("strong", null, "This node is out of touch with a quorum."),
    " What it shows may be out of date, and it can change nothing.", otherNodes());
}

/** Links to the same view on each of the other nodes. */
function otherNodes() {
  const others = app.nodes.filter((node) => node.address !== location.host && node.status !== "lost");
  return others.length > 0 && h("span.others", null, " Open this page on ",
    others.map(({ address }) => [h("a", { href: `${location.protocol}//${address}/${location.hash}` }, address), " "]));
}

/** @param {Visit} visit */
function content({ page, failure, loadedMs }) {
  if (loadedMs > 0 && failure?.status !== 404) return h("div.page", { key: "page" }, page.view());
  if (!failure) return h("p.loading", null, "Loading…");
  const logs = app.access !== "read" && page.crumbs.length > 1 && /^#\/topology\/[^/]*$/.test(location.hash.split("?")[0]);
  return h("section.card.lone", null, empty(failure.status === 404 ? "Not found" : "This page cannot be loaded", failure.message,
    h("div.buttons", null, h("a.button", { href: links.cluster() }, "Back to the cluster"),
      logs && h("a.button", { href: links.logs(page.crumbs[1][0]) }, "Logs that it left"))));
}
