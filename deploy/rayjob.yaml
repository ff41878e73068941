# A KubeRay job with a CPU head and up to four GPU pods. It has never been launched.
# It needs KubeRay 1.5.1 or later, for authOptions.
# Build the image from deploy/Dockerfile, and put the AWS_* variables in the secret `bte-lake`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: bte
spec:
  entrypoint: bte run lbf_7x7 --lake s3://BUCKET/lake
  shutdownAfterJobFinishes: true
  backoffLimit: 2 # A second attempt goes on from what the lake holds.
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              image: REGISTRY/bte:latest
              envFrom: [{secretRef: {name: bte-lake}}]
              resources:
                limits: {cpu: 4, memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: REGISTRY/bte:latest
                envFrom: [{secretRef: {name: bte-lake}}]
                resources:
                  limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
