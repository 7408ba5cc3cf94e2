// The buttons that change a topology or a node. Each asks first, and says what will follow.

import { path, post } from "../lib/api.js";
import { app } from "../lib/app.js";
import { h } from "../lib/dom.js";
import { field } from "./basics.js";
import { openDialog } from "./dialog.js";

export const READ_ONLY = "You are signed in with the read-only token.";

/** @param {boolean} applies @param {import("./dialog.js").Dialog} dialog */
export function action(applies, dialog) {
  const isReader = app.access === "read";
  return h("button", {
    class: dialog.dangerous && "danger", disabled: isReader || !applies, title: isReader && READ_ONLY,
    onclick: () => openDialog(dialog),
  }, dialog.verb);
}

/** @param {string} label @param {string} name @param {number | null} value @param {number} min @param {string} [hint] */
const amount = (label, name, value, min, hint) => field(label, { type: "number", name, value, min, required: value !== null }, hint);

/**
 * The buttons name the topology by its id, so they never act on a later one of the same name.
 * @param {TopologyPage} topology
 */
export function topologyActions(topology) {
  const { name, status } = topology;
  /** @param {string} route @param {string} outcome @param {object} [body] */
  const send = (route, outcome, body) => post(path`topology/${topology.id}/` + route, body).then(() => outcome);
  const components = [...topology.spouts, ...topology.bolts].map((row) => ({ id: row.spoutId ?? row.boltId ?? "", now: row.executors }));
  const rebalance = (/** @type {FormData} */ values) => {
    const wanted = components.map(({ id, now }, index) => ({ id, now, next: Number(values.get(`executors-${index}`)) }));
    const executors = Object.fromEntries(wanted.filter(({ now, next }) => next !== now).map(({ id, next }) => [id, next]));
    const rebalanceOptions = { numWorkers: Number(values.get("workers")), executors };
    return send(values.get("wait") ? `rebalance/${Number(values.get("wait"))}` : "rebalance", `Rebalancing ${name}.`, { rebalanceOptions });
  };
  const setLevel = (/** @type {FormData} */ values) => {
    const level = { target_level: values.get("level") || null, timeout: Number(values.get("timeout")) };
    return send("logconfig", "The log level is changed.", { namedLoggerLevels: { [String(values.get("logger"))]: level } });
  };
  return [
    action(status === "INACTIVE", {
      verb: "Activate", title: `Activate ${name}?`, body: h("p", null, "Its spouts start to emit."),
      act: () => send("activate", `Activated ${name}.`),
    }),
    action(status === "ACTIVE", {
      verb: "Deactivate", title: `Deactivate ${name}?`, body: h("p", null, "Its spouts stop. Tuples in flight complete, and the workers stay."),
      act: () => send("deactivate", `Deactivated ${name}.`),
    }),
    action(status !== "KILLED", {
      verb: "Rebalance", title: `Rebalance ${name}?`, act: rebalance,
      body: [
        h("p", null, "Its spouts pause while the work is spread again. State is kept."),
        h("div.pair", null, amount("Workers", "workers", topology.workersRequested, 1),
          amount("Wait, in seconds", "wait", null, 0, topology.checkpoints ? "By default, until a checkpoint." : `By default, ${topology.msgTimeout}.`)),
        h("fieldset", null, h("legend", null, "Executors"),
          h("div.pair", null, components.map(({ id, now }, index) => amount(id, `executors-${index}`, now, 1)))),
      ],
    }),
    action(status !== "KILLED", {
      verb: "Log level", title: `Change the log level of ${name}?`, act: setLevel,
      body: [
        field("Logger", { name: "logger", value: "ROOT", required: true }),
        h("div.pair", null,
          h("label.field", null, h("span", null, "Level"), h("select", { name: "level" },
            ["DEBUG", "TRACE", "INFO", "WARN", "ERROR", ""].map((value) => h("option", { value }, value || "As usual")))),
          amount("For how many seconds", "timeout", 60, 0, "0 keeps it.")),
      ],
    }),
    action(true, {
      verb: "Kill", title: `Kill ${name}?`, dangerous: true,
      body: [
        h("p", null, "Its spouts stop at once. After the wait, its workers stop and it is removed."),
        amount("Wait, in seconds", "wait", topology.msgTimeout, 0, "Time for tuples in flight to complete."),
      ],
      act: (values) => send(`kill/${Number(values.get("wait"))}`, `Killing ${name}.`),
    }),
  ];
}

/** @param {Supervisor} node */
export function nodeActions({ id, address, status }) {
  /** @param {string} verb @param {string} effect @param {string} outcome */
  const dialog = (verb, effect, outcome) => ({
    verb, title: `${verb} ${address}?`, body: h("p", null, effect),
    act: () => post(path`supervisor/${id}/${verb.toLowerCase()}`).then(() => `${address} ${outcome}.`),
  });
  return [
    action(status === "up", dialog("Drain", "Its workers move to other nodes, and it gets no new ones.", "is draining")),
    action(status === "draining", dialog("Undrain", "It takes workers again.", "takes workers again")),
    action(status !== "up", { ...dialog("Remove", "It leaves the cluster for good.", "is removed"), dangerous: true }),
  ];
}
