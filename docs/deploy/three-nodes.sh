#!/usr/bin/env bash
# Runs a cluster to try on this machine, until Ctrl-C: the nodes a, b and c on 127.0.0.1, 127.0.0.2 and
# 127.0.0.3, each with the usual ports. With names as arguments, it starts only those nodes.
set -euo pipefail
cd "$(dirname "$0")/../.."

declare -A hosts=([a]=127.0.0.1 [b]=127.0.0.2 [c]=127.0.0.3)
peers=a=${hosts[a]}:5690,b=${hosts[b]}:5690,c=${hosts[c]}:5690
data=mq-data-cluster

(($#)) || set -- a b c
for node; do
    [[ $node == [abc] ]] || { echo "usage: $0 [a] [b] [c]" >&2; exit 2; }
done

cargo build --release --bin mq-broker
install -d -m 700 $data
[[ -s $data/secret ]] || head -c 24 /dev/urandom | base64 >$data/secret
MQ_CLUSTER_SECRET=$(<$data/secret)
export MQ_CLUSTER_SECRET

trap 'jobs -pr | xargs -r kill; wait' EXIT
for node; do
    host=${hosts[$node]}
    "${CARGO_TARGET_DIR:-target}/release/mq-broker" --node "$node" --peers "$peers" --data-dir "$data/$node" \
        --amqp "$host:5672" --native "$host:5680" --http "$host:15672" \
        2> >(trap '' INT; sed -u "s/^/$node: /" >&2) &
    echo "node $node is process $!, at http://$host:15672"
done
wait
