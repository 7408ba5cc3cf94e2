# promtool test rules alerts.test.yaml
# Each fault is planted in `sick`, and must raise no alert about `well`.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a cluster that has lost one of three voters, and then another
    interval: 1m
    input_series:
      - { series: 'up{job="storm-node",instance="a"}', values: 1x40 }
      - { series: 'up{job="storm-node",instance="b"}', values: 1x9 0x30 }
      - { series: 'storm_raft_has_leader{node="a"}', values: 1x29 0x10 }
      - { series: storm_cluster_voters, values: 3x29 stale }
      - { series: storm_cluster_voters_up, values: 3x9 2x19 stale }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 9m, exp_samples: [] }
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="StormNodeDown",instance="b"}', value: 1 }
          - { labels: '{alertname="StormQuorumAtRisk"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="StormNodeDown"}', value: 1 }
          - { labels: '{alertname="StormNoLeader"}', value: 1 }

  - name: a single node has no quorum to worry about
    interval: 1m
    input_series:
      - { series: storm_cluster_voters, values: 1x20 }
      - { series: storm_cluster_voters_up, values: 1x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: workers and state
    interval: 1m
    input_series:
      - { series: 'storm_topology_halted{topology="sick"}', values: 1x30 }
      - { series: 'storm_topology_halted{topology="well"}', values: 0x30 }
      - { series: 'storm_topology_workers_requested{topology="sick"}', values: 3x30 }
      - { series: 'storm_topology_workers_placed{topology="sick"}', values: 2x30 }
      - { series: 'storm_topology_workers_requested{topology="well"}', values: 3x30 }
      - { series: 'storm_topology_workers_placed{topology="well"}', values: 3x30 }
      - { series: 'storm_worker_up{topology="sick",worker="0"}', values: 0x30 }
      - { series: 'storm_worker_up{topology="well",worker="0"}', values: 1x27 0 1x2 }
      - { series: 'storm_worker_restarts_total{topology="sick",worker="0"}', values: 0+2x30 }
      - { series: 'storm_worker_restarts_total{topology="well",worker="0"}', values: 0x27 1x3 }
      - { series: 'storm_worker_memory_bytes{topology="sick",worker="1"}', values: 950x30 }
      - { series: 'storm_worker_memory_limit_bytes{topology="sick",worker="1"}', values: 1000x30 }
      - { series: 'storm_worker_memory_bytes{topology="well",worker="1"}', values: 500x30 }
      - { series: 'storm_worker_memory_limit_bytes{topology="well",worker="1"}', values: 1000x30 }
      - { series: 'storm_checkpoint_age_seconds{topology="sick"}', values: 0+60x30 }
      - { series: 'storm_checkpoint_age_seconds{topology="well"}', values: 1x30 }
      - { series: 'storm_checkpoint_problem{topology="well"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, topology) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="StormTopologyHalted",topology="sick"}', value: 1 }
          - { labels: '{alertname="StormWorkersUnplaced",topology="sick"}', value: 1 }
          - { labels: '{alertname="StormWorkerDown",topology="sick"}', value: 1 }
          - { labels: '{alertname="StormCrashLoop",topology="sick"}', value: 1 }
          - { labels: '{alertname="StormWorkerNearMemoryLimit",topology="sick"}', value: 1 }
          - { labels: '{alertname="StormCheckpointsStalled",topology="sick"}', value: 1 }

  - name: the flow of tuples
    interval: 1m
    input_series:
      - { series: 'storm_spout_acked_total{topology="sick"}', values: 0+900x30 }
      - { series: 'storm_spout_failed_total{topology="sick"}', values: 0+100x30 }
      - { series: 'storm_spout_acked_total{topology="well"}', values: 0+900x30 }
      - { series: 'storm_spout_failed_total{topology="well"}', values: 0+1x30 }
      - { series: 'storm_rejected_total{topology="sick",component="parse"}', values: 0x25 1x5 }
      - { series: 'storm_rejected_total{topology="well",component="parse"}', values: 4x30 }
      - { series: 'storm_spout_complete_latency_seconds_bucket{topology="sick",le="15"}', values: 0+90x30 }
      - { series: 'storm_spout_complete_latency_seconds_bucket{topology="sick",le="60"}', values: 0+100x30 }
      - { series: 'storm_spout_complete_latency_seconds_bucket{topology="sick",le="+Inf"}', values: 0+100x30 }
      - { series: 'storm_spout_complete_latency_seconds_bucket{topology="well",le="15"}', values: 0+100x30 }
      - { series: 'storm_spout_complete_latency_seconds_bucket{topology="well",le="+Inf"}', values: 0+100x30 }
      - { series: 'storm_spout_lag_records{topology="sick",component="in"}', values: 0+2000x30 }
      # Far behind, but catching up.
      - { series: 'storm_spout_lag_records{topology="well",component="in"}', values: 900000-2000x30 }
    promql_expr_test:
      - expr: count by (alertname, topology) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="StormTuplesFailing",topology="sick"}', value: 1 }
          - { labels: '{alertname="StormRecordsRejected",topology="sick"}', value: 1 }
          - { labels: '{alertname="StormLatencyHigh",topology="sick"}', value: 1 }
          - { labels: '{alertname="StormLagGrowing",topology="sick"}', value: 1 }
    alert_rule_test:
      - alertname: StormTuplesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, topology: sick }
            exp_annotations: { summary: 10% of the tuple trees of sick fail. }

  - name: the slow bolt is named, and not the one that waits behind it
    interval: 1m
    input_series:
      - { series: 'storm_bolt_queue_fill_ratio{topology="sick",component="slow"}', values: 1x30 }
      - { series: 'storm_blocked_seconds_total{topology="sick",component="slow"}', values: 0x30 }
      - { series: 'storm_executors{topology="sick",component="slow",state="running"}', values: 2x30 }
      - { series: 'storm_bolt_queue_fill_ratio{topology="sick",component="before"}', values: 1x30 }
      - { series: 'storm_blocked_seconds_total{topology="sick",component="before"}', values: 0+110x30 }
      - { series: 'storm_executors{topology="sick",component="before",state="backpressure"}', values: 2x30 }
    promql_expr_test:
      - expr: count by (alertname, component) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="StormBoltBottleneck",component="slow"}', value: 1 }
