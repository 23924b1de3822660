#!/usr/bin/env bash
# Starts the broker in the image, also under a compose file that was written for RabbitMQ's image.
set -euo pipefail

volume=/var/lib/rabbitmq
settings=/etc/rabbitmq

[[ ${1:-} != rabbitmq-server ]] || shift

# The data must be on the volume that the compose file keeps.
if [[ $MQ_DATA_DIR == /var/lib/mq ]]; then
    for mounted in $volume $volume/mnesia; do
        ! mountpoint -q "$mounted" || export MQ_DATA_DIR=$mounted/mq
    done
fi

shopt -s nullglob
files=("$settings"/*.conf "$settings"/conf.d/*.conf)
if ((${#files[@]})); then
    key='(management\.)?load_definitions|definitions\.local\.path'
    named=$(sed -nE "s/\r//; s/^(\xef\xbb\xbf)?\s*($key)\s*=\s*(.*\S)\s*$/\4/p" "${files[@]}" | tail -n 1)
    [[ -z $named ]] || export MQ_DEFINITIONS=${MQ_DEFINITIONS:-$named}
    echo "of ${files[*]}, only the path of the definitions is used" >&2
fi

exec mq-broker "$@"
