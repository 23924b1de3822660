# For `promtool test rules`: each alert that counts fires on its fault, and not on a purge or a working queue.
rule_files: [../docs/deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'mq_vhost_left_total{vhost="/",outcome="dropped",reason="expired"}', values: 0x27 1 1 1 }
      - { series: 'mq_vhost_left_total{vhost="/",outcome="dropped",reason="purged"}', values: 0+5x30 }
      - { series: 'mq_queue_oldest_message_seconds{vhost="/",queue="stuck"}', values: 0+60x30 }
      - { series: 'mq_queue_delivered_total{vhost="/",queue="stuck"}', values: 7x30 }
      - { series: 'mq_queue_oldest_message_seconds{vhost="/",queue="busy"}', values: 0+60x30 }
      - { series: 'mq_queue_delivered_total{vhost="/",queue="busy"}', values: 0+9x30 }
    alert_rule_test:
      - alertname: MqDropsMessages
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, outcome: dropped, reason: expired }
            exp_annotations: { summary: "Queues in / drop messages: expired." }
      - alertname: MqQueueIsStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, queue: stuck }
            exp_annotations: { summary: "stuck in / has messages, and delivers none. Run mqctl why." }
