# A study as a KubeRay job: kubectl apply -f examples/cluster/kuberay.yaml
#
# Not run on Kubernetes. It needs an image with this package and ray[default], a claim `studies`
# that holds the grid and keeps the output folder, and a secret `s3` with AWS_ACCESS_KEY_ID and
# AWS_SECRET_ACCESS_KEY. Workers need only the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: orchestrator
spec:
  entrypoint: >-
    orchestrator run /studies/grid.yaml --out /studies/runs/mine --store s3://my-bucket/store
    --set resources.gpus=1 --set resources.autoscale=true
  shutdownAfterJobFinishes: true
  backoffLimit: 3  # a new cluster goes on from the store
  rayClusterSpec:
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # the head only drives
      template:
        spec:
          containers:
            - name: head
              image: my-image-with-orchestrator
              envFrom: [{secretRef: {name: s3}}]
              resources: {limits: {cpu: "4", memory: 16Gi}}
              volumeMounts: [{name: studies, mountPath: /studies}]
          volumes: [{name: studies, persistentVolumeClaim: {claimName: studies}}]
    workerGroupSpecs:
      - groupName: gpus
        replicas: 1
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: my-image-with-orchestrator
                envFrom: [{secretRef: {name: s3}}]
                resources: {limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}}
