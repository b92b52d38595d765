# A bulk job on KubeRay 1.6 or later. Set the image (see Dockerfile) and the two locations.
# The secret `earful` holds the store's credentials, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: earful-bulk
spec:
  entrypoint: python -m pipelines.bulk s3://BUCKET/audio s3://BUCKET/transcripts --gpus 1:8
  shutdownAfterJobFinishes: true
  activeDeadlineSeconds: 86400
  backoffLimit: 1  # A second run resumes the first.
  rayClusterSpec:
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
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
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
