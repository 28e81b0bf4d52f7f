# An autoscaling GPU cluster for KubeRay 1.6 or later. Replace the image, and size the volume and the workers.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: curricle-sweeps
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Ti}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: curricle
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}  # the operator makes one, in the secret `curricle`
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {num-cpus: "0", dashboard-host: 0.0.0.0}
    template:
      spec:
        containers:
          - name: head
            image: &image curricle:gpu
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: sweeps, mountPath: /sweeps}
        volumes: &volumes
          - name: sweeps
            persistentVolumeClaim: {claimName: curricle-sweeps}
  workerGroupSpecs:
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              resources:
                limits: {cpu: "8", memory: 96Gi, nvidia.com/gpu: "1"}
              volumeMounts: *mounts
          volumes: *volumes
