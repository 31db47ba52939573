{{- if and (include "cgwatch.writesConditions" .) .Values.conditions.admissionPolicy }}
# RBAC can only grant the status of every node, and a status patch can also change labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "agent") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "cgwatch.name" . }}'
  variables:
    - name: ours
      expression: >-
        {{ include "cgwatch.conditionTypes" . }}
    # As maps, so that fields which a later Kubernetes adds are compared too.
    - {name: before, expression: dyn(oldObject)}
    - {name: after, expression: dyn(object)}
  validations:
    - message: the cgwatch agent may change only the node that it runs on
      reason: Forbidden
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    - message: the cgwatch agent may not change a node's labels, annotations, other metadata or spec
      reason: Forbidden
      expression: >-
        variables.after.spec == variables.before.spec &&
        [variables.before, variables.after].all(node, node.metadata.all(field,
          field in ['managedFields', 'resourceVersion'] ||
          variables.after.metadata[?field] == variables.before.metadata[?field]))
    - message: the cgwatch agent may change nothing in a node's status but conditions
      reason: Forbidden
      expression: >-
        [variables.before, variables.after].all(node, node.status.all(field,
          field == 'conditions' || variables.after.status[?field] == variables.before.status[?field]))
    - message: the cgwatch agent may change only its own conditions
      reason: Forbidden
      expression: >-
        variables.after.status.?conditions.orValue([]).filter(c, !(c.type in variables.ours)) ==
        variables.before.status.?conditions.orValue([]).filter(c, !(c.type in variables.ours))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "agent") | nindent 2 }}
spec:
  policyName: {{ include "cgwatch.name" . }}
  validationActions: [Deny]
{{- end }}
