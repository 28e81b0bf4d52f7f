# An autoscaling GPU cluster for KubeRay 1.6 or later. Replace the image, and size the volume and the workers.
# The nodes need NVIDIA's driver 580 or later. A worker has a whole node's GPUs, so that NCCL uses NVLink within a job.
# `curricle plan SWEEP --gpus 2x8x80GB` shows the disk that a sweep's checkpoints take. The models come on top.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: curricle-sweeps
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Ti}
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
            env: &env
              - {name: HF_HOME, value: /sweeps/.hub}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: sweeps, mountPath: /sweeps}
              - {name: shared-mem, mountPath: /dev/shm}  # for NCCL and Ray's objects
        volumes: &volumes
          - name: sweeps
            persistentVolumeClaim: {claimName: curricle-sweeps}
          - name: shared-mem
            emptyDir: {medium: Memory}  # it counts against the pod's memory
  workerGroupSpecs:
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              env: *env
              resources:
                limits: {cpu: "96", memory: 1280Gi, nvidia.com/gpu: "8"}
              volumeMounts: *mounts
          volumes: *volumes
