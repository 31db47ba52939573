{{- if .Values.isolation.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cgwatch.metadata" (list . "controller") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "controller") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "controller") | nindent 2 }}
{{ include "cgwatch.binding" (list . "ClusterRole" "-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cgwatch.metadata" (list . "controller") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cgwatch-controller], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cgwatch-reservations], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cgwatch.metadata" (list . "controller") | nindent 2 }}
{{ include "cgwatch.binding" (list . "Role" "-controller") }}
{{- end }}
