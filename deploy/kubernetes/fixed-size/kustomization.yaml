# For a cluster without KEDA and the Prometheus Operator. Set the worker counts with `replicas`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ScaledObject|PodMonitor}
    patch: "{$patch: delete, apiVersion: any, kind: any, metadata: {name: any}}"
