# The dashboard, labelled so that the sidecar of Grafana's Helm chart discovers it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: dashboard
    files: [voxfleet.json=dashboard.json]
    options: {disableNameSuffixHash: true, labels: {grafana_dashboard: "1"}}
