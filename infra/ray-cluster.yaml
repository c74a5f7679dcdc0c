# A standing cluster whose workers scale from zero. Push the image and put its name below.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: planktonray
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 120
  headGroupSpec:
    rayStartParams: {num-gpus: "0"}
    template:
      spec:
        securityContext: &unprivileged
          runAsNonRoot: true
          runAsUser: 1000
        containers:
          - name: ray-head
            image: planktonray:0.1.0
            envFrom: &storage
              - secretRef:
                  name: planktonray-storage # AWS_ACCESS_KEY_ID and the like
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *unprivileged
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: planktonray:0.1.0
              envFrom: *storage
              resources:
                requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
    - groupName: cpu # for scoring and fitting, which would otherwise start GPU pods
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {num-gpus: "0"}
      template:
        spec:
          securityContext: *unprivileged
          containers:
            - name: ray-worker
              image: planktonray:0.1.0
              envFrom: *storage
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
