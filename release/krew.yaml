apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: cgwatch
spec:
  version: v@VERSION@
  shortDescription: Say why a container is slow or died
  description: |
    Asks the cgwatch agents what the kernel enforces: why a container stalls
    or was killed, whether a resize landed, and which change would cure it.
  caveats: |
    Needs the cgwatch chart in the cluster, and Python 3.11 or later as python3.
    The first run downloads its locked Python packages.
  platforms:
    - selector:
        matchExpressions:
          - { key: os, operator: In, values: [darwin, linux] }
      uri: "@URI@"
      sha256: "@SHA256@"
      bin: kubectl-cgwatch
