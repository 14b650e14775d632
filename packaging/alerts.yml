# Example rules for Prometheus. Fit the thresholds to your load, and the job to your scrape config.
groups:
  - name: strandlog
    rules:
      - alert: StrandlogDown
        expr: up{job="strandlog"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: StrandlogShardFailed
        expr: strandlog_failed_shards > 0
        labels: {severity: page}
        annotations:
          summary: "A write has failed on shard {{ $labels.shard }}; check the disk, and restart"
      - alert: StrandlogUploadsBehind
        expr: strandlog_upload_lag_seconds > 120
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The object store lacks {{ $value | humanizeDuration }} of shard {{ $labels.shard }}"
      - alert: StrandlogAppendsSlow
        expr: >-
          histogram_quantile(0.99,
            rate(strandlog_request_duration_seconds_bucket{request="append"}[5m])) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "One batch in a hundred takes over {{ $value | humanizeDuration }}"
      - alert: StrandlogKeysBlocked
        expr: strandlog_group_blocked_keys > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.group }} has {{ $value }} blocked keys; see strandlog group stuck"
      - alert: StrandlogGroupFallingBehind
        expr: strandlog_group_lag_records > 100000 and deriv(strandlog_group_lag_records[10m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanize }} records behind"
      - alert: StrandlogRecordsDropped
        expr: increase(strandlog_group_dropped_records_total[10m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.group }} has given up records without an ack"
      - alert: StrandlogTenantFull
        expr: increase(strandlog_batches_over_quota_total[10m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A tenant is at its max-bytes; see strandlog tenant usage"
      - alert: StrandlogTokensRefused
        expr: rate(strandlog_connections_denied_total[5m]) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Clients keep showing bad tokens; the log has their addresses"
  # A single server has none of these metrics.
  - name: strandlog-cluster
    rules:
      - alert: StrandlogShardsUnowned
        expr: max by (job) (strandlog_cluster_shards_unowned and strandlog_cluster_lease_held == 1) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No node has {{ $value }} of the shards; see strandlog cluster status"
      - alert: StrandlogLeaseLost
        expr: strandlog_cluster_lease_held == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} has no lease from etcd, and serves nothing"
      - alert: StrandlogShardCannotOpen
        expr: strandlog_cluster_shards_failing > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot open a shard; see strandlog cluster status"
      - alert: StrandlogNodeWithoutStore
        expr: max by (job) (strandlog_cluster_nodes{state="no_store"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} of the nodes cannot reach the object store"
