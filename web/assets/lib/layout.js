// Lays out a directed graph from left to right. Pure: equal graphs get equal places.
//
// Each box goes in the column after its last input. An edge that skips columns gets a lane in each,
// so it never runs through a box. Columns are ordered to cross few edges, and then straightened.
// An edge that closes a cycle takes no part in that, and runs back in a lane below the boxes.

/**
 * @typedef {{x: number, y: number}} Point
 * @typedef {{from: string, to: string}} Edge
 * @typedef {{width: number, height: number, gapX: number, gapY: number}} Sizes
 * @typedef {{id: string | null, column: number, y: number, height: number, before: Slot[], after: Slot[]}} Slot
 * @typedef {object} Layout
 * @property {number} width
 * @property {number} height
 * @property {Map<string, Point>} boxes the top left corner of each
 * @property {{points: Point[], label: Point | null}[]} edges in the order given; no label if there is no room
 */

const MARGIN = 12;
const LANE_HEIGHT = 2;
/** How far an edge that leads back runs clear of its boxes. It fits in the margin. */
const TURN = 10;
const SWEEPS = 8;
export const LABEL = { width: 50, height: 17 };

/** @param {string[]} ids @param {Edge[]} edges between those ids @param {Sizes} sizes @returns {Layout} */
export function layout(ids, edges, sizes) {
  const backward = backEdges(ids, edges);
  const forward = edges.filter((edge) => !backward.includes(edge));
  const depth = depths(ids, forward);
  /** @type {Slot[][]} */
  const columns = Array.from({ length: Math.max(0, ...depth.values()) + 1 }, () => []);
  const add = (/** @type {string | null} */ id, /** @type {number} */ column) => {
    /** @type {Slot} */
    const slot = { id, column, y: 0, height: id === null ? LANE_HEIGHT : sizes.height, before: [], after: [] };
    columns[column].push(slot);
    return slot;
  };
  const slots = Object.fromEntries(ids.map((id) => [id, add(id, depth.get(id) ?? 0)]));
  const chains = forward.map(({ from, to }) => {
    const chain = [slots[from]];
    for (let column = slots[from].column + 1; column < slots[to].column; column++) chain.push(add(null, column));
    chain.push(slots[to]);
    chain.slice(1).forEach((slot, index) => {
      slot.before.push(chain[index]);
      chain[index].after.push(slot);
    });
    return chain;
  });
  arrange(columns, sizes.gapY);

  const all = columns.flat();
  const top = all.reduce((least, slot) => Math.min(least, slot.y - slot.height / 2), Infinity);
  for (const slot of all) slot.y += MARGIN - top;
  const left = (/** @type {Slot} */ slot) => MARGIN + slot.column * (sizes.width + sizes.gapX);
  const routes = chains.map((chain) =>
    chain.flatMap((slot) => [{ x: left(slot), y: slot.y }, { x: left(slot) + sizes.width, y: slot.y }]).slice(1, -1));
  const labels = placeLabels(routes);
  const placed = new Map(forward.map((edge, index) => [edge, { points: routes[index], label: labels[index] }]));
  let bottom = all.reduce((most, slot) => Math.max(most, slot.y + slot.height / 2), 0);
  for (const edge of backward) {
    bottom += LABEL.height + 1;
    const start = { x: left(slots[edge.from]) + sizes.width, y: slots[edge.from].y };
    const end = { x: left(slots[edge.to]), y: slots[edge.to].y };
    const [out, back] = [start.x + TURN, end.x - TURN];
    const turns = [{ x: out, y: start.y }, { x: out, y: bottom }, { x: back, y: bottom }, { x: back, y: end.y }];
    placed.set(edge, { points: [start, ...turns, end], label: { x: (out + back) / 2, y: bottom } });
  }
  return {
    width: 2 * MARGIN + columns.length * (sizes.width + sizes.gapX) - sizes.gapX,
    height: MARGIN + bottom,
    boxes: new Map(ids.map((id) => [id, { x: left(slots[id]), y: slots[id].y - sizes.height / 2 }])),
    edges: edges.flatMap((edge) => placed.get(edge) ?? []),
  };
}

/** The edges that lead back, in a depth-first search from the boxes with no input. @param {string[]} ids @param {Edge[]} edges */
function backEdges(ids, edges) {
  /** @type {Edge[]} */
  const found = [];
  const visited = new Set();
  const visit = (/** @type {string} */ id, /** @type {string[]} */ trail) => {
    if (visited.has(id)) return;
    visited.add(id);
    for (const edge of edges.filter(({ from }) => from === id)) {
      if (edge.to === id || trail.includes(edge.to)) found.push(edge);
      else visit(edge.to, [...trail, id]);
    }
  };
  const sources = ids.filter((id) => edges.every(({ to }) => to !== id));
  for (const id of [...sources, ...ids]) visit(id, []);
  return found;
}

/** @param {string[]} ids @param {Edge[]} edges */
function depths(ids, edges) {
  const depth = new Map(ids.map((id) => [id, 0]));
  const of = (/** @type {string} */ id) => depth.get(id) ?? 0;
  for (let moved = true; moved; ) {
    moved = false;
    for (const { from, to } of edges) {
      if (of(to) > of(from)) continue;
      depth.set(to, of(from) + 1);
      moved = true;
    }
  }
  return depth;
}

/** Gives each slot its `y`. @param {Slot[][]} columns @param {number} gap */
function arrange(columns, gap) {
  const mean = (/** @type {Slot[]} */ slots) => slots.reduce((sum, slot) => sum + slot.y, 0) / slots.length;
  for (const column of columns) stack(column, column.map(() => 0), gap);
  for (let sweep = 0; sweep <= 2 * SWEEPS; sweep++) {
    const forward = sweep % 2 === 0;
    for (const column of forward ? columns : [...columns].reverse()) {
      const targets = column.map((slot) => {
        const pulling = forward ? slot.before : slot.after;
        return { slot, y: pulling.length ? mean(pulling) : slot.y };
      });
      if (sweep <= SWEEPS) targets.sort((a, b) => a.y - b.y);
      column.splice(0, column.length, ...targets.map((target) => target.slot));
      stack(column, targets.map((target) => target.y), gap);
    }
  }
}

/**
 * Puts slots, in order, as near their targets as they can be without touching: those that would
 * touch move as one block, to the mean of their targets.
 * @param {Slot[]} column @param {number[]} targets @param {number} gap
 */
function stack(column, targets, gap) {
  let offset = 0;
  const offsets = column.map((slot, index) => (offset += index ? (column[index - 1].height + slot.height) / 2 + gap : 0));
  /** @type {{sum: number, size: number}[]} */
  const blocks = [];
  targets.forEach((target, index) => {
    const block = { sum: target - offsets[index], size: 1 };
    for (let last; (last = blocks.at(-1)) && last.sum / last.size > block.sum / block.size; blocks.pop()) {
      block.sum += last.sum;
      block.size += last.size;
    }
    blocks.push(block);
  });
  const starts = blocks.flatMap((block) => Array(block.size).fill(block.sum / block.size));
  column.forEach((slot, index) => (slot.y = starts[index] + offsets[index]));
}

/** The middle of each edge's first stretch that no other label covers. @param {Point[][]} routes */
function placeLabels(routes) {
  /** @type {Point[]} */
  const taken = [];
  const isFree = (/** @type {Point} */ { x, y }) =>
    taken.every((other) => Math.abs(other.x - x) >= LABEL.width || Math.abs(other.y - y) >= LABEL.height);
  return routes.map((points) => {
    const middles = points.slice(1).map((end, index) => ({ x: (points[index].x + end.x) / 2, y: (points[index].y + end.y) / 2 }));
    // A lane is the best place for a label, since nothing else passes there. The next best is
    // beside the edge's target, if no other edge ends there, because the middles of a fan of edges
    // face the wrong boxes.
    const end = points[points.length - 1];
    const isAlone = routes.every((other) => other === points || other.at(-1)?.x !== end.x || Math.abs(other[other.length - 1].y - end.y) > LABEL.height);
    const place = [...middles.slice(1), ...(isAlone && middles.length === 1 ? [{ x: middles[0].x, y: end.y }] : []), middles[0]].find(isFree) ?? null;
    if (place) taken.push(place);
    return place;
  });
}
