# Build from the repository's root: docker build -f docs/deploy/Dockerfile -t mq .

FROM rust:1-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p mq-broker -p mq-tools \
    && mkdir /out \
    && find target/release -maxdepth 1 -type f -executable -exec cp -t /out {} +

FROM debian:trixie-slim
COPY --from=build /out/ /usr/local/bin/
COPY docs/deploy/entrypoint.sh docs/deploy/health-check.sh /usr/local/bin/
# A new volume gets the owner of the directory that it is mounted on.
RUN install -d -o 10001 -g 10001 -m 0700 /var/lib/mq /var/lib/rabbitmq /var/lib/rabbitmq/mnesia \
    && ln -s health-check.sh /usr/local/bin/rabbitmq-diagnostics \
    && ln -s health-check.sh /usr/local/bin/rabbitmqctl
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV MQ_DATA_DIR=/var/lib/mq \
    MQ_AMQP=0.0.0.0:5672 \
    MQ_NATIVE=0.0.0.0:5680 \
    MQ_HTTP=0.0.0.0:15672
VOLUME /var/lib/mq
EXPOSE 5672 5680 5690 15672
ENTRYPOINT ["entrypoint.sh"]
