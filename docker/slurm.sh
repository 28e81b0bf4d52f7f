#!/usr/bin/env bash
# sbatch docker/slurm.sh SWEEP --out DIR [arguments of `curricle run`]
# Starts Ray on the allocation and runs the sweep. Near the time limit it saves, and queues itself again.
# It needs Slurm 23.02 or later, `curricle` on the PATH, and a working directory that the nodes share.
# The nodes need NVIDIA's driver 580 or later, and gcc and g++ for torch.compile. Point HF_HOME at a shared disk.
#SBATCH --job-name=curricle
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=${RAY_PORT:-6379}
address=${nodes[0]}:$port
RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=file:///dev/null

# Ray's head asks cloud metadata services where it is, unless its HOME has this file. Workers get the real HOME back.
home=$(mktemp -d -p "$PWD" .ray-home-XXXXXX)
echo '{}' > "$home/ray_bootstrap_config.yaml"
private=(env HOME="$home" CURRICLE_USER_HOME="$HOME" PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}")
steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; rm -rf "$home"' EXIT

start_on() {
  srun --nodelist="$1" --nodes=1 --ntasks=1 --overlap "${@:2}" --block --num-cpus="$SLURM_CPUS_ON_NODE" &
  steps+=($!)
}

start_on "${nodes[0]}" "${private[@]}" ray start --head --port="$port" --include-dashboard=false
timeout 300 bash -c "until (: </dev/tcp/${nodes[0]}/$port) 2>/dev/null; do sleep 1; done"
for node in "${nodes[@]:1}"; do
  start_on "$node" ray start --address="$address"
done
timeout 300 python3 -c '
import sys, time, ray
ray.init(sys.argv[1], logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)' "$address" "${#nodes[@]}"

status=0
left=$((SLURM_JOB_END_TIME - $(date +%s)))
curricle run "$@" --address "$address" --time-limit "$((left > 1 ? left : 1))s" || status=$?
if [[ $status == 75 ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
