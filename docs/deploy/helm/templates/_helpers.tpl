{{- define "mq.labels" -}}
app.kubernetes.io/name: mq
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Each node is named after its pod, and is found through the headless service. */}}
{{- define "mq.peers" -}}
{{- if or (lt (int .Values.nodes) 3) (gt (int .Values.nodes) 9) }}
{{- fail "nodes must be 3 to 9" }}
{{- end }}
{{- $peers := list }}
{{- range until (int .Values.nodes) }}
{{- $pod := printf "%s-%d" $.Release.Name . }}
{{- $peers = append $peers (printf "%s=%s.%s-nodes:5690" $pod $pod $.Release.Name) }}
{{- end }}
{{- join "," $peers }}
{{- end }}
