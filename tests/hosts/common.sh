# Shared by the scripts that make a cluster on this machine. Sourcing it moves the script into
# namespaces of its own: there is no route out, and all that it starts ends with it.
set -euo pipefail
if [ -z "${ISOLATED:-}" ]; then
  ISOLATED=1 exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'status=$?; ((status)) && echo "The logs are in $work." >&2 || rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
ip link set lo up

# With this file in HOME, Ray does not ask the clouds' metadata addresses where it is.
printf 'provider:\n  type: local\n' >"$work/ray_bootstrap_config.yaml"
export HOME=$work RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
unset RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER # at 0, Ray refuses a second node
export AWS_EC2_METADATA_DISABLED=true HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1

# Writes a toy model, its data and grid.yaml into the folder, and a local run's results beside them.
write_study() {
  mkdir -p "$1"
  (cd "$root" && python - "$1" "$2") <<'PYTHON'
import shutil, sys
from pathlib import Path
from tests.helpers import toy_grid, write_grid

folder = Path(sys.argv[1])
grid = toy_grid(folder, methods=["finetune", {"name": "freelb", "steps": 2}], seeds=[0, 1, 2])
grid["models"][0]["path"] = str(shutil.copytree(grid["models"][0]["path"], folder / "model"))
grid["training"] |= {"epochs": int(sys.argv[2]), "checkpoint_seconds": 2}
grid["evaluation"] = {"examples": 6, "attacks": ["deepwordbug"]}
write_grid(folder / "grid.yaml", grid)
PYTHON
  orchestrator run "$1/grid.yaml" --no-ray --out "$work/local" >"$work/local.log" 2>&1
}

wait_for() {
  local deadline=$((SECONDS + 400))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "It never happened: $*" >&2; exit 1; }
    sleep 1
  done
}

same_as_local() {
  diff <(grep -v ,seconds "$work/local/results.csv") <(grep -v ,seconds "$1/results.csv")
  echo "All $(tail -n +2 "$1/results.csv" | grep -vc ,seconds) numbers equal the local run's."
}
