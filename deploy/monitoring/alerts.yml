# A namespace is one fleet; outside Kubernetes the label is absent, which works as well.
# Every gateway reports the whole fleet's queues, workers and jobs, so those take max, not sum.
groups:
  - name: voxfleet
    rules:
      - alert: VoxfleetNoGateway
        expr: max by (namespace) (up{job="voxfleet-gateway"}) == 0 or absent(up{job="voxfleet-gateway"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers.

      - alert: VoxfleetRedisUnreachable
        expr: min by (namespace) (voxfleet_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A gateway cannot use Redis. Its requests wait for bus.worker_wait_s, then fail.

      - alert: VoxfleetNoWorker
        # An on-demand model is ready without workers.
        expr: |
          max by (namespace, model, role) (voxfleet_workers) == 0
          unless on (namespace, model) voxfleet_model_ready == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has no {{ $labels.role }}, so its requests get 503."

      # A gateway knows a model's roles only from its workers, so the rule above misses this.
      - alert: VoxfleetModelNeverServed
        expr: max by (namespace, model) (voxfleet_model_ready) == 0 unless on (namespace, model) voxfleet_workers
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} is configured, but no gateway has heard from a worker of it."

      # Only inference routes count, because polling would dilute the error rate.
      - alert: VoxfleetServerErrors
        expr: |
          sum by (namespace) (rate(voxfleet_requests_total{route=~"/v1/(audio|chat|realtime).*", status=~"5.."}[5m]))
          / sum by (namespace) (rate(voxfleet_requests_total{route=~"/v1/(audio|chat|realtime).*"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."

      - alert: VoxfleetProcessDown
        expr: up{job=~"voxfleet-(gateway|worker)"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: VoxfleetRefusing
        expr: sum by (namespace, limit) (rate(voxfleet_refusals_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Callers keep meeting {{ $labels.limit }}. Add capacity, or raise it.

      - alert: VoxfleetCallsWaiting
        expr: |
          histogram_quantile(0.95, sum by (namespace, model, role, le) (
            rate(voxfleet_queue_wait_seconds_bucket{priority="live"}[5m])
          )) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Live calls wait over 1 s for the {{ $labels.role }} of {{ $labels.model }}. Add workers.

      - alert: VoxfleetRequestsWaiting
        expr: |
          histogram_quantile(0.95, sum by (namespace, model, role, le) (
            rate(voxfleet_queue_wait_seconds_bucket{priority="request"}[5m])
          )) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests wait over 30 s for the {{ $labels.role }} of {{ $labels.model }}. Add workers.

      # One lost worker shows in the rate for five minutes, which is not long enough to fire.
      - alert: VoxfleetWorkersKeepFailing
        expr: sum by (namespace, model, role) (rate(voxfleet_retries_total{cause="takeover"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.role }} of {{ $labels.model }} keeps losing tasks. Check its memory.

      - alert: VoxfleetJobsStalled
        expr: |
          max by (namespace) (voxfleet_jobs_pending) > 0
          unless sum by (namespace) (rate(voxfleet_job_pieces_total[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs are pending, and none advances. Check the disk of data_dir, and the workers.
