"""The GPU files in docker/ give jobs what `plan --gpus` takes a node to have."""

import re

import yaml

from curricle.scheduling.gpus import NODE_GPUS, parse_gpus

from tests.conftest import ROOT

DOCKER = ROOT / "docker"


def test_a_kuberay_worker_is_a_whole_node_with_shared_memory_and_models_on_the_volume():
    volume, cluster = yaml.safe_load_all((DOCKER / "kuberay.yaml").read_text())
    (group,) = cluster["spec"]["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert int(limits["nvidia.com/gpu"]) == NODE_GPUS
    assert int(limits["memory"].removesuffix("Gi")) * 2**30 >= parse_gpus("8x80GB").cluster().memory
    for pod in (own["template"]["spec"] for own in (cluster["spec"]["headGroupSpec"], group)):
        (container,), volumes = pod["containers"], {own["name"]: own for own in pod["volumes"]}
        mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
        assert mounted["/dev/shm"]["emptyDir"]["medium"] == "Memory"
        assert mounted["/sweeps"]["persistentVolumeClaim"]["claimName"] == volume["metadata"]["name"]
        assert {own["name"]: own["value"] for own in container["env"]}["HF_HOME"].startswith("/sweeps/")


def test_slurm_reads_the_request_for_all_of_a_nodes_memory():
    header = re.match(r"(#.*\n)+", (DOCKER / "slurm.sh").read_text())[0]  # sbatch stops at the first command
    assert "#SBATCH --mem=0\n" in header
