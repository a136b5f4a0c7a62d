# A study as a KubeRay job: kubectl apply -f examples/cluster/kuberay.yaml
#
# Not run on Kubernetes. It needs KubeRay 1.6 or newer, an image with this package and ray[default],
# a claim `studies` that holds the grid and keeps the output folder, and a secret `s3` with
# AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Each worker downloads the grid's Hub models, so it
# needs the Hub, or an image whose cache `orchestrator fetch` has filled.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: orchestrator
spec:
  entrypoint: >-
    orchestrator run /studies/grid.yaml --out /studies/runs/mine --store s3://my-bucket/store
    --set resources.gpus=1 --set resources.autoscale=true
  shutdownAfterJobFinishes: true
  # KubeRay would retry whatever the exit status, though 1, 2 and 3 would only come again. If the
  # head is lost, apply the job anew: it goes on from the store.
  backoffLimit: 0
  rayClusterSpec:
    rayVersion: "2.61.0"  # as in the image
    authOptions: {mode: token}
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
