{{- if include "cgwatch.resizesPods" . }}
# RBAC can only grant a patch of every pod, which could also change its image. So this has no switch of its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "rescue") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/resize]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "cgwatch.name" . }}'
  variables:
    # As maps, so that fields which a later Kubernetes adds are compared too.
    - {name: before, expression: dyn(oldObject)}
    - {name: after, expression: dyn(object)}
    - {name: was, expression: "variables.before.metadata.?annotations.orValue({})"}
    - {name: now, expression: "variables.after.metadata.?annotations.orValue({})"}
    # Each container that changes, as it was and as it would be.
    - name: changed
      expression: >-
        variables.before.spec.containers.map(old, [old] + variables.after.spec.containers.filter(new, new.name == old.name))
        .filter(pair, size(pair) != 2 || pair[0] != pair[1]) +
        variables.before.spec.?initContainers.orValue([])
        .map(old, [old] + variables.after.spec.?initContainers.orValue([]).filter(new, new.name == old.name))
        .filter(pair, size(pair) != 2 || pair[0] != pair[1])
    # The same, as their requests and limits.
    - name: moves
      expression: >-
        variables.changed.map(pair, pair.map(c, {
          'requests': c.?resources.?requests.orValue({}), 'limits': c.?resources.?limits.orValue({})}))
  validations:
    - message: the cgwatch agent may change only pods on the node that it runs on
      reason: Forbidden
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) ==
        [variables.before.spec.?nodeName.orValue('')]
    - message: the cgwatch agent may change only pods that have the annotation cgwatch/rescue-memory or cgwatch/rescue-cpu
      reason: Forbidden
      expression: "'cgwatch/rescue-memory' in variables.was || 'cgwatch/rescue-cpu' in variables.was"
    - message: the cgwatch agent may change nothing in a pod's metadata but the annotations cgwatch/rescued and cgwatch/undo
      reason: Forbidden
      expression: >-
        [variables.before, variables.after].all(pod, pod.metadata.all(field,
          field in ['managedFields', 'resourceVersion', 'generation', 'annotations'] ||
          variables.after.metadata[?field] == variables.before.metadata[?field])) &&
        [variables.was, variables.now].all(annotations, annotations.all(key,
          key in ['cgwatch/rescued', 'cgwatch/undo'] || variables.now[?key] == variables.was[?key]))
    - message: the cgwatch agent may change nothing in a pod's spec but its containers' requests and limits
      reason: Forbidden
      expression: >-
        [variables.before, variables.after].all(pod, pod.spec.all(field,
          field in ['containers', 'initContainers'] || variables.after.spec[?field] == variables.before.spec[?field])) &&
        variables.changed.all(pair, size(pair) == 2 && pair.all(c, c.all(field,
          field == 'resources' || pair[0][?field] == pair[1][?field])))
    - message: the cgwatch agent may change only a limit that exists, of a resource for which the pod has a ceiling
      reason: Forbidden
      expression: >-
        variables.moves.all(move, ['requests', 'limits'].all(part, move.all(side, side[part].all(name,
          move[0][part][?name] == move[1][part][?name] ||
          (name in ['cpu', 'memory'] && ('cgwatch/rescue-' + name) in variables.was &&
            name in move[0].limits && name in move[1].limits)))))
    - message: the cgwatch agent may not raise a limit above the pod's ceiling
      reason: Forbidden
      expression: >-
        variables.moves.all(move, move[0].limits.all(name,
          !(name in move[1].limits) || !quantity(move[1].limits[name]).isGreaterThan(quantity(move[0].limits[name])) ||
          (isQuantity(variables.was[?('cgwatch/rescue-' + name)].orValue('')) &&
            !quantity(move[1].limits[name]).isGreaterThan(quantity(variables.was['cgwatch/rescue-' + name])))))
    - message: the cgwatch agent may not lower a memory limit, or set a CPU limit of zero
      reason: Forbidden
      expression: >-
        variables.moves.all(move, move[1].limits.all(name,
          move[0].limits[?name] == move[1].limits[?name] || (name in move[0].limits &&
            quantity(move[0].limits[name]).isGreaterThan(quantity('0')) &&
            quantity(move[1].limits[name]).isGreaterThan(quantity(name == 'cpu' ? '0' : move[0].limits[name])))))
    - message: the cgwatch agent may change a request only in a Guaranteed pod, along with its limit
      reason: Forbidden
      expression: >-
        variables.moves.all(move, move[0].requests == move[1].requests ||
          (variables.before.?status.?qosClass.orValue('') == 'Guaranteed' &&
            ['cpu', 'memory'].all(name, move[1].requests[?name] == move[1].limits[?name])))
    - message: the cgwatch agent may not make a change that restarts a container
      reason: Forbidden
      expression: >-
        variables.changed.all(pair, pair[0].?resizePolicy.orValue([]).all(policy,
          policy.restartPolicy != 'RestartContainer' || ['requests', 'limits'].all(part,
            pair[0].resources[?part][?policy.resourceName] == pair[1].resources[?part][?policy.resourceName])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "rescue") | nindent 2 }}
spec:
  policyName: {{ include "cgwatch.name" . }}-rescue
  validationActions: [Deny]
{{- end }}
