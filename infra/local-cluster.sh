#!/usr/bin/env bash
# Start a one-machine Ray cluster on loopback, submit one job from jobs/ to it, and stop the cluster.
#   infra/local-cluster.sh catch_up.py --store /data/store --labels /data/labels /data/raw
# Paths must be absolute or URLs. `ray` and `python` must come from the environment that has planktonray.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 JOB.py [ARGUMENT]..." >&2; exit 2; }
jobs=$(cd "$(dirname "$0")/../jobs" && pwd)
scratch=$(mktemp -d /tmp/prXXXXXX)
trap 'kill "${head:-}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

read -r port dashboard agent token < <(python -c '
import secrets, socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(one.getsockname()[1] for one in sockets), secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$token
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # selects loopback on Linux too
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
unset RAY_ADDRESS RAY_API_SERVER_ADDRESS

# Ray asks the cloud metadata addresses where it runs, unless this file is in its home.
# planktonray gives the job its real home back.
echo '{}' >"$scratch/ray_bootstrap_config.yaml"
real_home=$HOME
HOME=$scratch PLANKTONRAY_REAL_HOME=$real_home ray start --head --block --temp-dir "$scratch" --port "$port" \
  --dashboard-host 127.0.0.1 --dashboard-port "$dashboard" --dashboard-agent-listen-port "$agent" \
  --min-worker-port 0 --max-worker-port 0 >"$scratch/head.log" 2>&1 &
head=$!
until grep -q "runtime started" "$scratch/head.log"; do
  kill -0 "$head" 2>/dev/null || { cat "$scratch/head.log" >&2; exit 1; }
  sleep 0.5
done

ray job submit --address "http://127.0.0.1:$dashboard" --working-dir "$jobs" -- env HOME="$real_home" python "$@"
