// What every part of the page may know and ask for. `main.js` acts on it.

export const app = {
  /**
   * What the user may do, which is `open` on a cluster with no token. @type {"open" | "full" |
   * "read" | "none"}
   */
  access: "open",
  /** Whether the node is out of touch with a quorum. */
  stale: false,
  paused: false,
  /** The cluster's nodes, as last heard. @type {Supervisor[]} */
  nodes: [],
  /** The outcome of the user's last action. */
  toast: "",
  /** Draws the page again from what is known. */
  redraw() {},
  /** A function to run once, after the next drawing. @type {(() => void) | null} */
  afterDraw: null,
  /** Loads the page's data again, at once. */
  refresh() {},
};

const TOAST_MS = 5000;
let toastTimer = 0;

/** @param {string} message */
export function toast(message) {
  const show = (/** @type {string} */ text) => {
    app.toast = text;
    app.redraw();
  };
  show(message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(""), TOAST_MS);
}
