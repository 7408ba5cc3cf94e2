// Runs a task again and again: never two at once, and never while the tab is hidden.

const EVERY_MS = 2000;
const LONGEST_WAIT_MS = 10_000;
/**
 * After an answer, the poller waits this many times as long as the answer took, to spare a slow
 * node.
 */
const REST_FACTOR = 3;

export class Poller {
  /** @type {AbortController | null} */
  #running = null;
  #timer = 0;

  /**
   * @param {(signal: AbortSignal, fresh: boolean) => Promise<void>} task must not throw
   * @param {() => boolean} wanted whether to go on by itself
   */
  constructor(task, wanted) {
    this.task = task;
    this.wanted = wanted;
    document.addEventListener("visibilitychange", () => this.#tick());
  }

  /** Gives up on the run under way, and starts one. */
  now() {
    this.#running?.abort();
    return this.#run(true);
  }

  #tick() {
    if (!this.#running && !document.hidden && this.wanted()) this.#run(false);
  }

  /** @param {boolean} fresh */
  async #run(fresh) {
    clearTimeout(this.#timer);
    const run = new AbortController();
    const started = performance.now();
    this.#running = run;
    await this.task(run.signal, fresh);
    if (run.signal.aborted) return;
    this.#running = null;
    const rest = Math.min(REST_FACTOR * (performance.now() - started), LONGEST_WAIT_MS);
    this.#timer = setTimeout(() => this.#tick(), Math.max(EVERY_MS, rest));
  }
}
