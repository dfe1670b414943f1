apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: worker}
  # Never 0: a request to a model with no worker is rejected, not queued, so nothing would scale up.
  # With 2, one is left when a node is drained.
  minReplicaCount: 2
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: # Workers start slowly, so scale up in steps, and scale down reluctantly.
        scaleUp:
          stabilizationWindowSeconds: 30
          policies: [{type: Pods, value: 2, periodSeconds: 120}]
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        ignoreNullValues: "false" # Without metrics, keep the current replica count.
        threshold: "1"
        # The workers that the role's busiest model needs: its tasks over one worker's capacity.
        # Every gateway reports the whole fleet, hence max. ROLE must stay the first quoted word.
        query: |
          max(
            sum by (namespace, model, role) (
              max by (namespace, model, role, priority, state) (
                avg_over_time(voxfleet_queue_depth{role="ROLE", namespace="voxfleet"}[1m])
              )
            )
            / max by (namespace, model, role) (voxfleet_worker_capacity / (voxfleet_workers > 0))
          )
