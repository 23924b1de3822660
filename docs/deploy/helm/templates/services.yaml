apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mq.labels" . | nindent 4 }}
spec:
  selector: {{- include "mq.labels" . | nindent 4 }}
  ports:
    - {name: amqp, port: 5672}
    - {name: native, port: 5680}
    - {name: http, port: 15672}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-nodes
  labels: {{- include "mq.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A node is ready only after it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "mq.labels" . | nindent 4 }}
  ports:
    - {name: cluster, port: 5690}
