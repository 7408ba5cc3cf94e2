import assert from "node:assert/strict";
import { test } from "node:test";

import { LABEL, layout } from "../assets/lib/layout.js";

const SIZES = { width: 100, height: 40, gapX: 60, gapY: 10 };
const edgesOf = (text) => text.split(" ").map(([from, to]) => ({ from, to }));

function randomGraph(seed, size) {
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const ids = Array.from({ length: size }, (_, index) => `c${index}`);
  const edges = ids.slice(1).flatMap((to, index) =>
    [...new Set([random(index + 1), random(index + 1)].slice(random(3)))].map((from) => ({ from: ids[from], to })));
  return { ids: ids.reverse(), edges };
}

test("a chain is one straight line", () => {
  const { boxes, height } = layout([..."cab"], edgesOf("ab bc"), SIZES);
  assert.deepEqual([..."abc"].map((id) => boxes.get(id)), [12, 172, 332].map((x) => ({ x, y: 12 })));
  assert.equal(height, 64);
});

test("edges that need not cross do not", () => {
  const { boxes } = layout([..."abcxyz"], edgesOf("az by cx"), SIZES);
  for (const [from, to] of ["az", "by", "cx"]) assert.equal(boxes.get(from).y, boxes.get(to).y);
});

test("a fork sits between its branches", () => {
  const { boxes } = layout([..."abc"], edgesOf("ab ac"), SIZES);
  assert.equal(boxes.get("a").y, (boxes.get("b").y + boxes.get("c").y) / 2);
});

test("an edge that closes a cycle runs back below the boxes, which stay in order", () => {
  const { boxes, edges, height } = layout([..."cbas"], edgesOf("ca sa ab bc bb"), SIZES);
  assert.deepEqual([..."sabc"].map((id) => boxes.get(id).x), [12, 172, 332, 492]);
  assert.deepEqual(edges.map(({ points }) => [points[0].x, points.at(-1).x]), [[592, 172], [112, 172], [272, 332], [432, 492], [432, 332]]);
  assert.deepEqual([edges[0].label.y, edges[4].label.y, height], [70, 88, 100]);
});

test("any name is only a name", () => {
  const { boxes } = layout(["__proto__", "constructor"], [{ from: "__proto__", to: "constructor" }], SIZES);
  assert.ok(boxes.get("__proto__").x < boxes.get("constructor").x);
});

test("in any graph, edges run rightwards and nothing covers anything else", () => {
  for (let seed = 1; seed <= 60; seed++) {
    const { ids, edges } = randomGraph(seed, seed);
    const placed = layout(ids, edges, SIZES);
    assert.deepEqual(placed, layout(ids, edges, SIZES), `seed ${seed}`);
    const boxes = [...placed.boxes.values()];
    const apart = (all, { width, height }) => all.every((a, index) =>
      all.slice(0, index).every((b) => Math.abs(a.x - b.x) >= width || Math.abs(a.y - b.y) >= height));
    assert.ok(apart(boxes, SIZES), `seed ${seed}`);
    assert.ok(apart(placed.edges.flatMap((edge) => edge.label ?? []), LABEL), `seed ${seed}`);
    assert.ok(boxes.every(({ x, y }) => x >= 0 && y >= 0 && x + 100 <= placed.width && y + 40 <= placed.height), `seed ${seed}`);
    placed.edges.forEach(({ points }, index) => {
      const [from, to] = [edges[index].from, edges[index].to].map((id) => placed.boxes.get(id));
      assert.deepEqual([points[0].x, points.at(-1).x], [from.x + 100, to.x], `seed ${seed}`);
      assert.ok(from.x < to.x, `seed ${seed}`);
      const hits = ({ x, y }) => boxes.some((box) => x >= box.x && x <= box.x + 100 && y >= box.y && y <= box.y + 40);
      assert.ok(!points.slice(1, -1).some(hits), `seed ${seed}`);
    });
  }
});
