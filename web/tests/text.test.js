import assert from "node:assert/strict";
import { test } from "node:test";

import { path } from "../assets/lib/api.js";
import * as format from "../assets/lib/format.js";
import { ceiling, nearest, stretches } from "../assets/lib/plot.js";
import { build, parse } from "../assets/lib/route.js";

test("figures have three digits in the unit that fits", () => {
  assert.deepEqual([0, 0.0123, 12.34, 999.4, 999.6, 1_234_567].map(format.rate), ["0/s", "0.012/s", "12.3/s", "999/s", "1k/s", "1.23M/s"]);
  assert.deepEqual([0, 0.004, 0.25, 5, 1500, 200_000].map(format.millis), ["0 ms", "4 µs", "250 µs", "5 ms", "1.5 s", "3m 20s"]);
  assert.deepEqual([512, 1536, 2 ** 30].map(format.bytes), ["512 B", "1.5 KiB", "1 GiB"]);
  assert.deepEqual([0, 59, 3723, 90_000].map(format.duration), ["0s", "59s", "1h 2m", "1d 1h"]);
});

test("what is unknown is a dash and never a zero", () => {
  for (const unknown of [null, undefined, NaN, Infinity]) assert.equal(format.percent(unknown), "–");
});

test("values keep every digit, and text is cut between characters", () => {
  assert.equal(format.json({ id: 2n ** 63n - 1n, tags: ["a\n", null] }), '{"id": 9223372036854775807, "tags": ["a\\n", null]}');
  assert.equal(format.shorten("😀😀😀😀", 3), "😀😀…");
});

test("any name survives a link and stays one segment of a route", () => {
  const name = "a/b?c#d%20 &é";
  const { path: segments, query } = parse(build(["topology", name], { search: name, window: null }));
  assert.deepEqual([segments, [...query]], [["topology", name], [["search", name]]]);
  assert.equal(path`topology/${"a/b?c"}/graph`, "topology/a%2Fb%3Fc/graph");
  assert.deepEqual(parse("#/%E0%A4").path, ["%E0%A4"]);
});

test("an axis ends on a round number above its data", () => {
  assert.deepEqual([0, 0.7, 1000, 1001, 8500].map((most) => ceiling(most)), [1, 0.8, 1000, 1200, 10_000]);
  assert.equal(ceiling(37 * 2 ** 20, 1024), 40 * 2 ** 20);
});

test("a curve breaks at an unknown value and at a gap", () => {
  const points = [[0, 5], [10, 10], [20, null], [30, 0], [100, 5]].map(([unixMs, lag]) => ({ unixMs, lag }));
  assert.deepEqual(stretches({ stepMs: 10, points }, "lag", 10), [[[0, 50], [10, 0]], [[30, 100]], [[100, 50]]]);
  assert.equal(nearest(points, 60), 3);
});
