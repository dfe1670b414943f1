apiVersion: v1
kind: Service
metadata:
  name: wyoming
  namespace: voxfleet
spec:
  selector: {app.kubernetes.io/name: voxfleet-gateway}
  ports: [{name: wyoming, port: 10300, targetPort: wyoming}]
---
# Wyoming has no authentication, so this policy is all that guards it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: wyoming
  namespace: voxfleet
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: voxfleet-gateway}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: home-assistant}
      ports: [{port: 10300}]
