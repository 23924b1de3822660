apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mq.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.nodes }}
  serviceName: {{ .Release.Name }}-nodes
  # No node is ready without a majority, so none may wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "mq.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mq.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # Their variables could pass for settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.spreadBy }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: {{ . }}
              labelSelector:
                matchLabels: {{- include "mq.labels" $ | nindent 18 }}
      {{- end }}
      containers:
        - name: mq
          image: {{ required "set image to one that was built from docs/deploy/Dockerfile" .Values.image | quote }}
          envFrom:
            - secretRef:
                name: {{ required "set secret to the name of a Secret; see values.yaml" .Values.secret | quote }}
          env:
            - name: MQ_NODE
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: MQ_PEERS, value: {{ include "mq.peers" . | quote }}}
            - {name: MQ_CLUSTER, value: "0.0.0.0:5690"}
            # The broker must own its directory, and the volume's root belongs to root.
            - {name: MQ_DATA_DIR, value: /var/lib/mq/data}
            {{- range $name, $value := .Values.settings }}
            - name: MQ_{{ $name | upper | replace "-" "_" }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: native, containerPort: 5680}
            - {name: cluster, containerPort: 5690}
            - {name: http, containerPort: 15672}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          # It passes without a majority too, since a restart would not bring one back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # A rolling update goes on only once the restarted node votes and has caught up.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/mq}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
