# The server on KubeRay 1.6 or later. Set the image (see Dockerfile). The secret `earful` holds EARFUL_API_KEY.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: earful
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    controller_options:
      runtime_env:
        env_vars:
          RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
          RAY_SERVE_ENABLE_HA_PROXY: "1"
          RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S: "86400"
          RAY_SERVE_HAPROXY_LOG_TARGET: /dev/null
          RAY_SERVE_HAPROXY_METRICS_ENABLED: "0"
    applications:
      - name: earful
        import_path: app:deploy
        args:
          device: cuda
          gpus: "1:8"
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: earful:0.1.0
              envFrom:
                - secretRef: {name: earful}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: earful:0.1.0
                envFrom:
                  - secretRef: {name: earful}
                resources:
                  limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
