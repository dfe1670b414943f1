# The cpu profile. docs/deployment.md says what the cluster needs, and how to make the Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: voxfleet
resources:
  - namespace.yaml
  - storage.yaml
  - redis.yaml
  - gateway.yaml
  - network.yaml
  - scraping.yaml
  - ../roles/encoder
  - ../roles/decoder
  - ../roles/vocoder
  - ../../monitoring
configMapGenerator:
  - name: settings # Its name includes a content hash, so a change rolls the pods.
    literals:
      - VOXFLEET_PROFILE=cpu
      - VOXFLEET_LOAD=at-start # A pod reserves its memory anyway, and autoscaling needs workers.
      - VOXFLEET_LOG_FORMAT=json
      - VOXFLEET_DRAIN_S=30
