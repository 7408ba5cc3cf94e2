# Alert rules for one cluster whose nodes are scraped as the job `storm-node`.
# The thresholds are starting points. `storm-node doctor TOPOLOGY` gives the cause and the remedy.
groups:
  - name: storm-node-cluster
    rules:
      - alert: StormNodeDown
        expr: up{job="storm-node"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: StormNoLeader
        expr: max(storm_raft_has_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The cluster has no quorum. Nothing is rescheduled, and no checkpoint commits.

      - alert: StormQuorumAtRisk
        expr: >-
          max(storm_cluster_voters_up) <= floor(max(storm_cluster_voters) / 2) + 1
          and max(storm_cluster_voters_up) < max(storm_cluster_voters)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The cluster loses its quorum if one more voter fails.

  - name: storm-node-topologies
    rules:
      - alert: StormTopologyHalted
        expr: max by (topology) (storm_topology_halted) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topology }} is halted: its state is missing, unreadable or too large."

      - alert: StormWorkersUnplaced
        expr: max by (topology) (storm_topology_workers_requested - storm_topology_workers_placed) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topology }} runs on {{ $value }} fewer workers than it asks for."

      - alert: StormWorkerDown
        expr: max by (topology, worker) (storm_worker_up) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.topology }} does not run."

      - alert: StormCrashLoop
        expr: >-
          sum by (topology) (increase(storm_worker_restarts_total[10m])) > 3
          or sum by (topology) (increase(storm_crashes_total[10m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "Workers or tasks of {{ $labels.topology }} keep crashing."

      - alert: StormWorkerNearMemoryLimit
        expr: max by (topology, worker) (storm_worker_memory_bytes / storm_worker_memory_limit_bytes) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.topology }} will soon be killed for its memory."

      - alert: StormTuplesFailing
        expr: >-
          sum by (topology) (rate(storm_spout_failed_total[5m]))
          / sum by (topology) (rate(storm_spout_failed_total[5m]) + rate(storm_spout_acked_total[5m]))
          > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tuple trees of {{ $labels.topology }} fail."

      - alert: StormRecordsRejected
        expr: sum by (topology, component) (increase(storm_rejected_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.topology }} rejects records."

      # A bolt that is itself held back only waits behind the slow one, so it is left out.
      - alert: StormBoltBottleneck
        expr: >-
          max by (topology, component) (avg_over_time(storm_bolt_queue_fill_ratio[5m])) > 0.5
          unless
          sum by (topology, component) (rate(storm_blocked_seconds_total[5m]))
          / sum by (topology, component) (storm_executors) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.topology }} cannot keep up with its input."

      - alert: StormLatencyHigh
        expr: >-
          histogram_quantile(0.99,
            sum by (topology, le) (rate(storm_spout_complete_latency_seconds_bucket[5m]))) > 15
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "1% of the tuple trees of {{ $labels.topology }} take over half of the default timeout."

      - alert: StormLagGrowing
        expr: >-
          sum by (topology, component) (storm_spout_lag_records) > 10000
          and sum by (topology, component) (deriv(storm_spout_lag_records[10m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.topology }} falls ever further behind its input."

      - alert: StormCheckpointsStalled
        expr: >-
          min by (topology) (storm_checkpoint_age_seconds) > 300
          or max by (topology) (storm_checkpoint_problem) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The checkpoints of {{ $labels.topology }} are held up, or soon will be."
