# Adds Wyoming, for Home Assistant, as the Service `wyoming`. Its clients act as the Secret's api-key.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [network.yaml]
configMapGenerator:
  - name: settings
    behavior: merge
    literals: [VOXFLEET_WYOMING_PORT=10300, VOXFLEET_WYOMING_KEY=default]
patches:
  - target: {kind: Deployment, name: gateway}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: wyoming, containerPort: 10300}}
