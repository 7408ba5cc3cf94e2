# Scrapes three local nodes: prometheus --config.file examples/prometheus/prometheus.yaml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: storm-node
    static_configs:
      - targets: [127.0.0.1:8080, 127.0.0.1:8081, 127.0.0.1:8082]
    # Nodes that have a token take it from another host only over HTTPS.
    # scheme: https
    # authorization: { credentials_file: /etc/prometheus/read-only.token }
