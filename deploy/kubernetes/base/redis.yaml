# Redis has no volume and no disruption budget: the fleet carries on when it restarts empty.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  replicas: 1
  strategy: {type: Recreate} # Two at once would split the fleet.
  selector:
    matchLabels: {app.kubernetes.io/name: voxfleet-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: voxfleet-redis}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: valkey/valkey:9
          args: [valkey-server, --save, "", --appendonly, "no", --maxmemory-policy, noeviction,
                 --maxmemory, 2gb, --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: voxfleet, key: redis-password}}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: redis}, periodSeconds: 2}
          livenessProbe: {exec: {command: [valkey-cli, ping]}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app.kubernetes.io/name: voxfleet-redis}
  ports: [{name: redis, port: 6379, targetPort: redis}]
