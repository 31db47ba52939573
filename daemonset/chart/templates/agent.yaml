{{- define "cgwatch.nodeArguments" -}}
- --config=/etc/cgwatch/config.yaml
- --root=/host
- --proc-root=/proc
- --node-name=$(NODE_NAME)
{{- end }}
{{- define "cgwatch.nodeEnvironment" -}}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
{{- end }}
{{- $startupSettings := include "cgwatch.settings" . | fromYaml }}
{{- range include "cgwatch.followedSettings" . | fromJsonArray }}
{{- $_ := unset $startupSettings . }}
{{- end }}
{{- $history := include "cgwatch.history" . | fromJson }}
{{- $inspection := .Values.inspection.enabled }}
{{- $hostPaths := ternary .Values.inspection.hostPaths list $inspection -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "cgwatch.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cgwatch.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "cgwatch.selector" (list . "agent") | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        kubectl.kubernetes.io/default-container: agent
        {{- include "cgwatch.restartOn" $startupSettings | nindent 8 }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "cgwatch.name" . }}
      {{- include "cgwatch.podBasics" . | nindent 6 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      hostPID: true
      {{- if .Values.links.enabled }}
      hostNetwork: true
      {{- end }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ include "cgwatch.agentAffinity" . }}
      {{- with .Values.seLinuxOptions | default (ternary (dict "type" "spc_t") dict (not (empty (include "cgwatch.onOpenShift" .)))) }}
      securityContext:
        seLinuxOptions: {{ toJson . }}
      {{- end }}
      {{- if $history.hostPath }}
      initContainers:
        # The kubelet makes the directory for root, and an earlier agent may have had another uid.
        # If the node refuses this, the agent still starts, and says that its history is in memory.
        - name: own-history
          {{- include "cgwatch.image" . | nindent 10 }}
          {{- $owner := ternary "0" (include "cgwatch.uid" .) $inspection }}
          command: [sh, -c, "chown --recursive --no-dereference {{ $owner }}:{{ include "cgwatch.uid" . }} /var/lib/cgwatch || true"]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- include "cgwatch.securityContext" (dict "root" true "capabilities" (list "CHOWN")) | nindent 10 }}
          volumeMounts:
            - {name: history, mountPath: /var/lib/cgwatch}
        {{- if $history.erase }}
        - name: erase-history
          {{- include "cgwatch.image" . | nindent 10 }}
          command: [find, /var/lib/cgwatch, -mindepth, "1", -delete]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- include "cgwatch.securityContext" (dict "root" $inspection) | nindent 10 }}
          volumeMounts:
            - {name: history, mountPath: /var/lib/cgwatch}
        {{- end }}
      {{- end }}
      containers:
        - name: agent
          {{- include "cgwatch.image" . | nindent 10 }}
          args:
            - run
            {{- include "cgwatch.nodeArguments" . | nindent 12 }}
            - --listen=:{{ .Values.ports.metrics }}
            - --api-listen=127.0.0.1:{{ .Values.ports.api }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/etc/cgwatch-tls/tls.crt
            - --tls-key=/etc/cgwatch-tls/tls.key
            {{- end }}
          {{- include "cgwatch.nodeEnvironment" . | nindent 10 }}
            {{- if $history.enabled }}
            - {name: CGWATCH_HISTORY_DIR, value: /var/lib/cgwatch}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}}
            - {name: api, containerPort: {{ .Values.ports.api }}}
          {{- include "cgwatch.probes" (dict "port" "metrics" "scheme" (ternary "HTTP" "HTTPS" (empty .Values.tls.secretName))) | nindent 10 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- $capabilities := ternary (list "SYS_PTRACE" "DAC_READ_SEARCH") list $inspection }}
          {{- include "cgwatch.securityContext" (dict "root" $inspection "capabilities" $capabilities) | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/cgwatch, readOnly: true}
            - {name: cgroup, mountPath: /host/sys/fs/cgroup, readOnly: true}
            {{- if $history.enabled }}
            - {name: history, mountPath: /var/lib/cgwatch}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/cgwatch-tls, readOnly: true}
            {{- end }}
            {{- range $index, $entry := $hostPaths }}
            - {name: host-{{ $index }}, mountPath: {{ print "/host" $entry.path | quote }}, readOnly: true}
            {{- end }}
        {{- if .Values.burst.enabled }}
        - name: burst
          {{- include "cgwatch.image" . | nindent 10 }}
          args:
            - burst
            {{- include "cgwatch.nodeArguments" . | nindent 12 }}
            {{- range .Values.burst.namespaces }}
            - {{ print "--allow-namespace=" . | quote }}
            {{- end }}
          {{- include "cgwatch.nodeEnvironment" . | nindent 10 }}
          resources:
            {{- toYaml .Values.burst.resources | nindent 12 }}
          {{- include "cgwatch.securityContext" (dict "root" true) | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/cgwatch, readOnly: true}
            - {name: cgroup, mountPath: /host/sys/fs/cgroup}
            - {name: journal, mountPath: /host/run/cgwatch}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "cgwatch.name" . }}}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- if $history.hostPath }}
        - name: history
          hostPath: {path: {{ quote $history.hostPath }}, type: DirectoryOrCreate}
        {{- else if $history.enabled }}
        - name: history
          emptyDir: {sizeLimit: {{ $history.sizeLimit }}}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range $index, $entry := $hostPaths }}
        - name: host-{{ $index }}
          hostPath: {{ toJson $entry }}
        {{- end }}
        {{- if .Values.burst.enabled }}
        - name: journal
          hostPath: {path: /run/cgwatch, type: DirectoryOrCreate}
        {{- end }}
