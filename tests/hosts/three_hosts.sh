#!/usr/bin/env bash
# A study on three hosts in network namespaces, with a store on MinIO. Only the first sees the
# study's folder. During the run the third is cut off, and the second gets a slow link.
# It needs root, iproute2, minio and the active environment.
source "$(dirname "$0")/common.sh"
write_study "$work/private" 12

mount -t tmpfs none /run
ip link add name switch type bridge
ip link set dev switch up
for n in 1 2 3; do
  ip netns add "host$n"
  ip link add name "port$n" type veth peer name eth0 netns "host$n"
  ip link set dev "port$n" master switch up
  ip -n "host$n" address add "10.77.0.$n/24" dev eth0
  ip -n "host$n" link set dev eth0 up
  ip -n "host$n" link set dev lo up
done
on() { ip netns exec "host$1" "${@:2}"; }

export MINIO_ROOT_USER=tester MINIO_ROOT_PASSWORD=s3cretword MINIO_UPDATE=off MINIO_BROWSER=off CI=true
export AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY=s3cretword
mkdir -p "$work/s3/results"
on 1 minio server --quiet --address 10.77.0.1:9000 "$work/s3" >"$work/minio.log" 2>&1 &

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_TMPDIR=$work
size=(--num-cpus 1 --object-store-memory 100000000 --block)
on 1 ray start --head --node-ip-address 10.77.0.1 --include-dashboard false "${size[@]}" \
  >"$work/host1.log" 2>&1 &
wait_for on 1 ray health-check --address 10.77.0.1:6379
for n in 2 3; do
  on "$n" sh -c 'mount -t tmpfs none "$0/private" && mount -t tmpfs none "$0/ray" && exec "$@"' "$work" \
    ray start --address 10.77.0.1:6379 --node-ip-address "10.77.0.$n" "${size[@]}" \
    >"$work/host$n.log" 2>&1 &
  wait_for grep -q "Ray runtime started" "$work/host$n.log"
done

store='s3://results/store?scheme=http&region=us-east-1&endpoint_override=10.77.0.1:9000'
on 1 orchestrator run "$work/private/grid.yaml" --out "$work/private/out" --store "$store" \
  --address 10.77.0.1:6379 >"$work/run.log" 2>&1 &
run=$!
three_are_training() { (($(grep -c ': training$' "$work/run.log") >= 3)); }
wait_for three_are_training
ip link set dev port3 down
# Not every kernel has netem. A narrow link with a long queue delays packets too.
tc qdisc add dev port2 root netem delay 200ms 2>/dev/null ||
  tc qdisc add dev port2 root tbf rate 2mbit burst 16k latency 2s
wait "$run"
grep 'worker was lost' "$work/run.log"
same_as_local "$work/private/out"
