// The arithmetic of a chart, in a box of 100 by 100 with the origin at the top left.

/** The top of an axis: at least `most`, with a round half.
 * @param {number} most @param {number} [base] 1024 for bytes */
export function ceiling(most, base = 1000) {
  if (!(most > 0)) return 1;
  const unit = base ** Math.floor(Math.log(most) / Math.log(base));
  const power = unit * 10 ** Math.floor(Math.log10(most / unit));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= most) ?? 10);
}

/** Where a time lies across the box. @param {MetricHistory} past @param {number} unixMs */
export function across({ points }, unixMs) {
  const first = points[0].unixMs;
  const last = points[points.length - 1].unixMs;
  return last > first ? (100 * (unixMs - first)) / (last - first) : 100;
}

/**
 * A field's unbroken stretches. It breaks where a value is unknown or points are missing, so that
 * an outage is never drawn over.
 * @param {MetricHistory} past @param {string} field @param {number} top
 */
export function stretches(past, field, top) {
  /** @type {[x: number, y: number][][]} */
  const all = [];
  let previous = -Infinity;
  for (const point of past.points) {
    const value = point[field];
    if (typeof value !== "number") {
      previous = -Infinity;
      continue;
    }
    if (point.unixMs - previous > 2.5 * past.stepMs) all.push([]);
    all[all.length - 1].push([across(past, point.unixMs), 100 - (100 * value) / top]);
    previous = point.unixMs;
  }
  return all;
}

/** The index of the point nearest to a time. @param {HistoryPoint[]} points @param {number} unixMs */
export function nearest(points, unixMs) {
  const distances = points.map((point) => Math.abs(point.unixMs - unixMs));
  return distances.indexOf(Math.min(...distances));
}
