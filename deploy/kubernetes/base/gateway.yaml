apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector:
    matchLabels: {app.kubernetes.io/name: voxfleet-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: voxfleet-gateway}
    spec:
      terminationGracePeriodSeconds: 50 # The preStop hook, drain_s, and some to spare.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: voxfleet-gateway}
      containers:
        - name: gateway
          image: voxfleet-gateway:0.1.0
          args: [gateway]
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - name: VOXFLEET_API_KEY
              valueFrom: {secretKeyRef: {name: voxfleet, key: api-key}}
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: voxfleet, key: redis-password}}
            - name: VOXFLEET_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379
          ports: [{name: http, containerPort: 8000}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          # Not /readyz: one model without a worker would take every gateway out of the Service.
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop: {sleep: {seconds: 10}} # Requests arrive until every node drops the endpoint.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: uploads, mountPath: /tmp}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: uploads, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app.kubernetes.io/name: voxfleet-gateway}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: voxfleet-gateway}
