import assert from "node:assert/strict";
import { test } from "node:test";

import { Poller } from "../assets/lib/poll.js";

/** A poller whose timers and runs end only when the test says so. */
function rig() {
  const runs = [];
  const timers = new Map();
  globalThis.document = Object.assign(new EventTarget(), { hidden: false });
  globalThis.setTimeout = (callback) => timers.set(callback, callback) && callback;
  globalThis.clearTimeout = (id) => timers.delete(id);
  const poller = new Poller((signal) => new Promise((end) => runs.push({ signal, end })), () => true);
  const settle = () => new Promise(setImmediate);
  const elapse = () => [...timers.values()].forEach((callback) => timers.delete(callback) && callback());
  const hide = (hidden) => Object.assign(globalThis.document, { hidden }).dispatchEvent(new Event("visibilitychange"));
  return { poller, runs, timers, settle, elapse, hide };
}

test("the next run waits for the end of a slow one", async () => {
  const { poller, runs, settle, elapse, hide } = rig();
  poller.now();
  elapse();
  hide(false);
  assert.equal(runs.length, 1);
  runs[0].end();
  await settle();
  elapse();
  assert.equal(runs.length, 2);
});

test("a hidden tab asks nothing, and catches up when it is shown", async () => {
  const { poller, runs, timers, settle, elapse, hide } = rig();
  poller.now();
  hide(true);
  runs[0].end();
  await settle();
  elapse();
  assert.deepEqual([runs.length, timers.size], [1, 0]);
  hide(false);
  assert.equal(runs.length, 2);
});

test("a refresh replaces the run under way and leaves one timer", async () => {
  const { poller, runs, timers, settle } = rig();
  poller.now();
  poller.now();
  assert.deepEqual(runs.map((run) => run.signal.aborted), [true, false]);
  runs.forEach((run) => run.end());
  await settle();
  assert.equal(timers.size, 1);
});
