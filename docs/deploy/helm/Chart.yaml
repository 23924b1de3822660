apiVersion: v2
name: mq
description: A cluster of mq, a durable message broker
version: 0.1.0
kubeVersion: ">=1.27.0-0"
