#!/usr/bin/env bash
# Start Ray across a Slurm allocation, run one Python program on it, and stop Ray.
#   sbatch --nodes 4 --gpus-per-node 1 infra/slurm.sh jobs/catch_up.py --store /data/store /data/raw
# Submit it from the environment that has planktonray. Options of sbatch override the lines below.
#SBATCH --job-name=planktonray
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=24G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: sbatch $0 PROGRAM.py [ARGUMENT]..." >&2; exit 2; }
most_restarts=20

address_of() {
  local name
  name=$(scontrol show node "$1" | grep -o 'NodeAddr=[^ ]*' | cut -d= -f2)
  getent ahostsv4 "$name" | awk '$1 !~ /^127\./ {print $1; found=1; exit} END {exit !found}' ||
    hostname -I | cut -d' ' -f1 # a node may know its own name only as loopback
}

# Runs on each node. Ray would otherwise take all of the node, and ask the cloud metadata addresses where it is.
# shellcheck disable=SC2317
ray_node() {
  local cpus=$SLURM_CPUS_ON_NODE role=(--address "$RAY_ADDRESS") memory=()
  local megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cpus))}
  [ "$megabytes" = 0 ] || memory=(--memory $((megabytes * 700000)) --object-store-memory $((megabytes * 200000)))
  [ "$SLURMD_NODENAME" != "$head" ] || role=(--head --port "${RAY_ADDRESS##*:}" --include-dashboard false)
  mkdir -m 700 "$ray_folder"
  echo '{}' >"$ray_folder/ray_bootstrap_config.yaml"
  trap 'rm -rf "$ray_folder"' EXIT
  trap is_stopping=1 TERM # Ray gets it too, and the folder goes once Ray has stopped
  export PLANKTONRAY_REAL_HOME=$HOME
  HOME=$ray_folder ray start --block "${role[@]}" "${memory[@]}" \
    --node-ip-address "$(address_of "$SLURMD_NODENAME")" --temp-dir "$ray_folder" \
    --num-cpus "$cpus" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" \
    --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0 >"$ray_folder/log" 2>&1 ||
    [ -n "${is_stopping:-}" ] || cat "$ray_folder/log" >&2
}

read -r port token < <(python -c '
import secrets, socket
print(socket.create_server(("127.0.0.1", 0)).getsockname()[1], secrets.token_hex(32))')
export head=$SLURMD_NODENAME ray_folder=/tmp/pr${token:0:8}
export RAY_ADDRESS RAY_AUTH_MODE=token RAY_AUTH_TOKEN=${token:8}
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # by then no work is left
RAY_ADDRESS=$(address_of "$head"):$port
PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())') # Ray gets another home
export PYTHONUSERBASE
export -f address_of ray_node

srun --ntasks "$SLURM_JOB_NUM_NODES" --cpus-per-task "$SLURM_CPUS_PER_TASK" --export ALL --no-kill --wait 0 \
  bash -c ray_node &
nodes=$!
stop_ray() {
  scancel --signal TERM "$SLURM_JOB_ID.0" 2>/dev/null || true
  wait "$nodes" || true
}
trap stop_ray EXIT

timeout 300 python -c '
import os, time
from planktonray.cluster.session import Cluster
from planktonray.errors import ClusterError
while True:
    try:
        with Cluster() as cluster:
            while len(cluster.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
                time.sleep(1)
        break
    except ClusterError:
        time.sleep(1)' || { echo "Ray did not start on every node." >&2; exit 1; }

# Near the time limit the program is told to stop. It commits, and goes on from there when the job starts again.
python "$@" &
program=$! stopped=
trap 'stopped=1; kill -TERM "$program"' USR1
trap 'kill -TERM "$program" 2>/dev/null' TERM
while status=0; wait "$program" || status=$?; kill -0 "$program" 2>/dev/null; do :; done
if [ -n "$stopped" ] && [ "$status" != 0 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt "$most_restarts" ]; then
  echo "Stopped at the time limit. The job is queued again."
  stop_ray
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
