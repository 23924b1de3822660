# Only the nodes reach the cluster's port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mq.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "mq.labels" . | nindent 6 }}
  ingress:
    - ports: [{port: amqp}, {port: native}, {port: http}]
    - ports: [{port: cluster}]
      from:
        - podSelector:
            matchLabels: {{- include "mq.labels" . | nindent 14 }}
