# k9s plugins for cgwatch. Copy this file to ~/.config/k9s/plugins/cgwatch.yaml; `k9s info` shows the directory.
# Names are passed as arguments, so the shell never reads them as code.
plugins:
  cgwatch-explain:
    shortCut: Shift-E
    description: cgwatch explain
    scopes: [pods]
    command: sh
    background: false
    args:
      - -c
      - &run 'kubectl cgwatch "$@"; printf "\nPress Enter to go back. "; read -r _'
      - cgwatch
      - explain
      - $NAME
      - --namespace=$NAMESPACE
      - --context=$CONTEXT
      - --kubeconfig=$KUBECONFIG
  cgwatch-fix:
    shortCut: Shift-X
    description: cgwatch fix
    scopes: [pods]
    command: sh
    background: false
    dangerous: true # k9s hides it in read-only mode. fix itself shows the change, and asks before it makes it
    args:
      - -c
      - *run
      - cgwatch
      - fix
      - $NAME
      - --namespace=$NAMESPACE
      - --context=$CONTEXT
      - --kubeconfig=$KUBECONFIG
