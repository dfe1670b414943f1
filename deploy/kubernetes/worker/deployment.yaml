apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  progressDeadlineSeconds: 3600 # The first start downloads the models.
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector:
    matchLabels: {app.kubernetes.io/name: voxfleet-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: voxfleet-worker}
    spec:
      terminationGracePeriodSeconds: 40 # Longer than drain_s. Workers get no traffic, so no preStop.
      shareProcessNamespace: true # As PID 1, a worker would have to reap an engine's children.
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
            matchLabels: {app.kubernetes.io/name: voxfleet-worker}
      initContainers:
        # One pod at a time, so that none finds a model half downloaded.
        - name: pull
          image: voxfleet-worker-cpu:0.1.0
          command: [flock, /models/pull.lock, voxfleet, pull]
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: voxfleet, key: hf-token, optional: true}}
          resources: {requests: {cpu: "1", memory: 4Gi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: scratch, mountPath: /tmp}
            - {name: home, mountPath: /home/voxfleet}
      containers:
        - name: worker
          image: voxfleet-worker-cpu:0.1.0
          args: [worker, ROLE]
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: voxfleet, key: hf-token, optional: true}}
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: voxfleet, key: redis-password}}
            - name: VOXFLEET_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379
          ports: [{name: http, containerPort: 8001}]
          startupProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, failureThreshold: 360}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 8Gi} # The worker's thread count follows this limit.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: scratch, mountPath: /tmp}
            - {name: home, mountPath: /home/voxfleet}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: models}}
        - {name: scratch, emptyDir: {}}
        - {name: home, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: voxfleet-worker}
