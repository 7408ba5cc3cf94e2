# yaml-language-server: $schema=../../docs/topology.schema.json
#
# Follows nginx's access log through rotation. Calls a webhook when more than 5% of a minute's
# requests got a 5xx, and again when a minute is back under that.
#
#   STORM_SECRET_ALERT_URL=https://example.com/hook storm-node run examples/access-log/topology.yaml
#
# On a cluster, add `placement` to the spout, so that it runs on the machine that has the log.
name: access-log
spouts:
  - id: log
    kind: file
    with: { path: /var/log/nginx/access.log, follow: true, start: latest }
bolts:
  - { id: requests, kind: parse, input: log, with: { format: nginx }, outputs: [time, status] }
  - id: minutes
    kind: window
    input: requests
    with:
      time: time
      size: 1m
      lateness: 5s
      aggregates: { requests: count, share: mean(status >= 500) }
  - { id: alert, kind: alert, input: minutes, with: { when: share > 0.05 } }
  - { id: page, kind: webhook, input: alert, with: { url: "${secret:ALERT_URL}" } }
