#!/usr/bin/env bash
# The image's health check. It also stands in for the checks of rabbitmq-diagnostics and rabbitmqctl.
set -euo pipefail

if [[ $0 == *rabbitmq* && ! " $* " =~ \ (ping|status|await_startup|node_health_check|is_running|check_[a-z_]+)\  ]]; then
    echo "this image has mq, and answers only RabbitMQ's health checks; use mqctl for the rest" >&2
    exit 64
fi

address=${MQ_METRICS:-off}
[[ $address != off ]] || address=$MQ_HTTP
exec 3<>"/dev/tcp/127.0.0.1/${address##*:}"
printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3
read -r -t 5 _ status _ <&3
[[ $status == 200 ]]
