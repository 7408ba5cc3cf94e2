// The shapes that the dashboard's files share. Only the type checker reads this.

/** An element that is wanted. */
interface VNode { tag: string; attrs: Attrs; children: Child[] }
type Attrs = Record<string, unknown>;
type Child = VNode | string | number | false | null | undefined | Child[];

interface Route { path: string[]; query: URLSearchParams }

/** One view. It lives from the moment its link is followed until another one is. */
interface Page {
  crumbs: [label: string, href?: string][];
  /** Fetches what `view` shows. `fresh` is set after the user has changed something. */
  load(signal: AbortSignal, fresh: boolean): Promise<void>;
  /** Called only once `load` has succeeded. */
  view(): Child;
}

interface Column<Row> {
  title: string;
  hint?: string;
  /** What it sorts and filters by, and shows unless there is a `cell`. */
  value(row: Row): string | number | null;
  cell?(row: Row): Child;
  kind?: "number" | "prose";
}

type Tone = "good" | "warn" | "bad" | "info" | "plain";

// The replies of the REST API, as far as the dashboard reads them.

interface Uptime { uptimeSeconds: number }
interface Slots { slotsTotal: number; slotsUsed: number; slotsFree: number }
interface ClusterSummary extends Slots {
  stormVersion: string; clusterId: string; executorsTotal: number; tasksTotal: number;
  totalMem: number; totalCpu: number;
}
interface Supervisor extends Slots, Uptime {
  id: string; address: string; status: string; role: string; lastHeardSecs: number;
  totalMem: number; totalCpu: number; version: string; platform: string; java: string; labels: Record<string, string>;
}
interface Worker_ extends Uptime {
  supervisorId: string; supervisorAddress: string; port: number; topologyName: string; index: number;
  executorsTotal: number; componentNumTasks: Record<string, number>; workerLogLink: string;
  state: string; pid: number | null; restarts: number; lastError: string | null; unreachable: number[];
  stateBytes: number; memoryBytes: number | null; checkpointProblem: string | null; halted: string | null;
}
interface ClusterEvent { unixMs: number; kind: string; topologyId: string | null; message: string }
interface TopologyRow extends Uptime {
  id: string; name: string; owner: string; status: string; tasksTotal: number; workersTotal: number;
  workersRequested: number; executorsTotal: number; halted: string | null;
  update: { state: string; cause: string | null } | null;
}
interface Percentiles { p50: number; p99: number; p999: number }
interface Fails { reason: string; component: string | null; count: number }
/** Spouts and bolts each have only some of these, and Storm sends latencies as text. */
interface Stats {
  emitted?: number; transferred?: number; acked?: number; failed?: number; rejected?: number; late?: number;
  executed?: number; capacity?: string; queueFill?: number; fails?: Fails[];
  completeLatency?: string | number; executeLatency?: string; processLatency?: string;
  completeLatencyPercentiles?: Percentiles | null; executeLatencyPercentiles?: Percentiles | null;
}
interface Watermark { unixMs: number | null; heldBy: string; explanation: string; partial: boolean }
interface WindowStats extends Stats { window: string }
interface ErrorPlace { errorTime: number | null; errorHost: string; errorPort: number | null; errorWorkerLogLink: string }
interface ComponentError extends ErrorPlace { error: string; component: string | null; task: number | null }
interface ComponentRow extends Stats, ErrorPlace {
  spoutId?: string; boltId?: string; executors: number; tasks: number; lastError: string;
  errorLapsedSecs: number | null;
}
interface Executor extends Stats, Uptime {
  id: string; component: string; worker: number | null; host: string; port: number; state: string;
  queued: number; pending: number; metrics: Record<string, number>; workerLogLink: string;
  watermark?: Watermark | null;
}
interface TopologyPage extends TopologyRow {
  msgTimeout: number; guarantee: string | null; configuration: Record<string, unknown>;
  checkpoints: { mode: string; latest: { number: number; ageMs: number; stateBytes: number } | null } | null;
  workers: Worker_[]; topologyStats: WindowStats[]; spouts: ComponentRow[]; bolts: ComponentRow[];
  executorStats: Executor[]; errors: ComponentError[]; unplaced: string[]; events: ClusterEvent[];
  incomplete: string[];
}
interface StreamStats extends Stats { component?: string; stream: string }
interface HotKey { component: string; stream: string; key: string; share: number }
interface ComponentPage {
  componentType: string; topologyStatus: string; executors: number; tasks: number;
  spoutSummary?: WindowStats[]; boltStats?: WindowStats[]; inputStats: StreamStats[];
  outputStats: StreamStats[]; executorStats: Executor[]; componentErrors: ComponentError[];
  hotKeys?: HotKey[]; keyFields?: string[] | null; watermark?: Watermark | null; incomplete: string[];
}
interface KeyState { state: unknown; cut: boolean }
interface GraphComponent {
  id: string; type: string; executors: number; emittedPerSec: number; executedPerSec: number;
  ackedPerSec: number; failedPerSec: number; capacity: number; queueFill: number;
  latencyMs: number | null; state: string;
}
interface GraphStream { from: string; to: string; stream: string; grouping: string; fields: string[]; perSec: number }
interface Graph { components: GraphComponent[]; streams: GraphStream[] }
type HistoryPoint = { unixMs: number } & Record<string, number | null>;
interface MetricHistory { stepMs: number; points: HistoryPoint[] }
interface Finding {
  kind: string; severity: string; topology: string | null; component: string | null; summary: string;
  evidence: string[]; remedy: string; command: string | null;
}
interface DeadLetter { time: string; component: string; cause: string; record: unknown }
interface DeadLetters { count: number; next: number | null; deadLetters: DeadLetter[] }
interface Diagnosis { findings: Finding[]; unjudged: string[]; incomplete: string[] }
interface Tuple {
  unixMs: number; task: number; direction: string; stream: string; source: string | null;
  fields: string[]; values: unknown[]; cut?: boolean;
}
interface LogFile { supervisorAddress: string; file: string; link: string }
