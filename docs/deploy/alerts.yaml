# Prometheus alert rules. They expect the scrape job to be named mq; see ../operations.md#metrics.
groups:
  - name: mq
    rules:
      - alert: MqDown
        expr: up{job="mq"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: MqAlarm
        expr: mq_alarm{kind!="cluster"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has the alarm {{ $labels.kind }}. Run mqctl status."
      - alert: MqDiskFillsUp
        expr: predict_linear(mq_disk_free_bytes[30m], 2 * 3600) < 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within two hours."
      - alert: MqSlowConfirms
        expr: histogram_quantile(0.99, rate(mq_confirm_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} takes over half a second to store some publishes."
      - alert: MqDropsMessages
        expr: increase(mq_vhost_left_total{outcome="dropped",reason!~"purged|queue_deleted"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Queues in {{ $labels.vhost }} drop messages: {{ $labels.reason }}."
      - alert: MqUnroutableMessages
        expr: increase(mq_exchange_unroutable_total{outcome="dropped"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Messages for the exchange '{{ $labels.exchange }}' in {{ $labels.vhost }} reach no queue."
      - alert: MqQueueRefusesPublishes
        expr: increase(mq_queue_refused_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} is full."
      - alert: MqQueueIsStuck
        expr: mq_queue_oldest_message_seconds > 900 and rate(mq_queue_delivered_total[15m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has messages, and delivers none. Run mqctl why."
      - alert: MqConsumerIsStuck
        expr: mq_consumer_oldest_unacked_seconds > 1800
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.user }} has held a message of {{ $labels.queue }} for over 30 minutes."
      - alert: MqClusterHasNoLeader
        expr: mq_cluster_has_leader == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no leader, and serves no client."
      - alert: MqClusterToleratesNoFailure
        expr: mq_cluster_tolerated_failures < 1 and mq_cluster_is_leader == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "One more failure stops the cluster. Run mqctl cluster status."
      - alert: MqCertificateExpires
        expr: mq_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week."
      - alert: MqShovelIsDown
        expr: mq_shovel_running == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The shovel {{ $labels.shovel }} moves nothing. Run mqctl list shovels."
