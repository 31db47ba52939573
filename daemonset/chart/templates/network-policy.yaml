{{- if .Values.networkPolicy.enabled }}
# Egress stays open: the API server's address differs by cluster, and no selector can name it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cgwatch.metadata" (list . "agent") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: cgwatch
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: metrics, protocol: TCP}
        - {port: controller, protocol: TCP}
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
