# The gpu profile, with one GPU per worker, so it needs at least four.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: voxfleet
resources: [../base, ../roles/speech-tokens]
images:
  - {name: voxfleet-worker-cpu, newName: voxfleet-worker-gpu}
configMapGenerator:
  - {name: settings, behavior: merge, literals: [VOXFLEET_PROFILE=gpu]}
patches:
  - path: worker.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/component}
  - target: {kind: ScaledObject}
    patch: |
      - {op: replace, path: /spec/minReplicaCount, value: 1}
      - {op: replace, path: /spec/maxReplicaCount, value: 4}
