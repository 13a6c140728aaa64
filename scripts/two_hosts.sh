#!/usr/bin/env bash
# Trains the demo's GPT on two ranks that reach each other only over TCP, in two network namespaces
# that it makes. It kills one rank, resumes, and compares the result with an unbroken run's.
# `make two-hosts` builds the programs that it calls. It needs root.
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp --directory)
hosts=("taut-$$-a" "taut-$$-b")
addresses=(10.213.0.1 10.213.0.2)

clean_up() {
  for host in "${hosts[@]}"; do
    ip netns pids "$host" | xargs --no-run-if-empty kill -KILL || true
    ip netns delete "$host" || true
  done
  rm -rf "$scratch"
}
trap clean_up EXIT
cd "$scratch"

fail() {
  echo "error: $*" >&2
  exit 1
}

for host in "${hosts[@]}"; do ip netns add "$host"; done
ip link add wire netns "${hosts[0]}" type veth peer name wire netns "${hosts[1]}"
for i in 0 1; do
  ip -netns "${hosts[i]}" address add "${addresses[i]}/24" dev wire
  ip -netns "${hosts[i]}" link set wire up
  ip -netns "${hosts[i]}" link set lo up
done

# What mpirun calls in place of ssh. The other host needs a name of its own.
cat >log_in <<END
#!/bin/sh
shift
exec ip netns exec ${hosts[1]} unshare --uts sh -c "hostname ${hosts[1]}; \$*"
END
chmod +x log_in

train() {
  ip netns exec "${hosts[0]}" mpirun --allow-run-as-root --bind-to none -x PATH \
    --host "${addresses[0]},${addresses[1]}" --mca plm_rsh_agent "$scratch/log_in" \
    --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include wire --mca oob_tcp_if_include wire \
    taut train gpt.onnx --data train.npz --loss cross-entropy --lr 2e-3 --batch-size 32 \
    --threads 1 --shard-optimizer --epochs 2 "$@"
}

gpt_model gpt.onnx
cat "$root"/{LICENSE,docs/*.md} | gpt_data train.npz validation.npz

echo "==> An unbroken run"
train -o unbroken.onnx
echo "$(ip netns exec "${hosts[1]}" cat /sys/class/net/wire/statistics/tx_bytes) bytes left rank 1 over the wire"

echo "==> The same, but rank 1 is killed after the first checkpoint"
train --resume --checkpoint-every 20 -o resumed.onnx &
job=$!
until [[ -e resumed.checkpoint.onnx ]]; do
  kill -0 "$job" || fail "the job ended before its first checkpoint"
  sleep 0.05
done
for process in $(ip netns pids "${hosts[1]}"); do
  [[ $(<"/proc/$process/comm") != taut ]] || kill -KILL "$process"
done
killed_at=$SECONDS
! wait "$job" || fail "the job did not fail"
echo "It failed within $((SECONDS - killed_at + 1)) s"

echo "==> The same command again"
train --resume --checkpoint-every 20 -o resumed.onnx
cmp unbroken.onnx resumed.onnx || fail "the resumed run gave another model"
echo "The two models are the same, byte for byte"
