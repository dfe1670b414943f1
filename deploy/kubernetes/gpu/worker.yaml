apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  template:
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      initContainers:
        # The worker's own checks would come only after the downloads.
        - name: doctor
          image: voxfleet-worker-cpu:0.1.0
          args: [doctor, --role, $(ROLE)]
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: voxfleet, key: hf-token, optional: true}}
            - name: ROLE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/component']"}}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {nvidia.com/gpu: 1} # The worker then gets the same GPU.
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
          resources:
            requests: {cpu: "4", memory: 12Gi}
            limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: 1}
          volumeMounts: [{name: shared-memory, mountPath: /dev/shm}]
      volumes: # vLLM's processes talk through shared memory.
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
