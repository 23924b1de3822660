# Three nodes on one Docker host. Set MQ_CLUSTER_SECRET and MQ_ADMIN_PASSWORD, and run:
#   docker compose -f docs/deploy/compose.yaml up -d --build --wait
name: mq

x-node: &node
  image: mq
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    # The image has no HTTP client.
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/15672 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q ' 200 ' <&3
    interval: 5s
    start_period: 30s

x-settings: &settings
  MQ_PEERS: a=a:5690,b=b:5690,c=c:5690
  MQ_CLUSTER: 0.0.0.0:5690
  MQ_CLUSTER_SECRET: ${MQ_CLUSTER_SECRET:?make one with openssl rand -hex 32}
  MQ_ADMIN_USER: admin
  MQ_ADMIN_PASSWORD: ${MQ_ADMIN_PASSWORD:?choose one for the user admin}

services:
  a:
    <<: *node
    build:
      context: ../..
      dockerfile: docs/deploy/Dockerfile
    environment: {<<: *settings, MQ_NODE: a}
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:5680:5680", "127.0.0.1:15672:15672"]
    volumes: ["a:/var/lib/mq"]
  b:
    <<: *node
    environment: {<<: *settings, MQ_NODE: b}
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:5682:5680", "127.0.0.1:15673:15672"]
    volumes: ["b:/var/lib/mq"]
  c:
    <<: *node
    environment: {<<: *settings, MQ_NODE: c}
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:5683:5680", "127.0.0.1:15674:15672"]
    volumes: ["c:/var/lib/mq"]

volumes:
  a:
  b:
  c:
