# What sandplug needs in the namespace of its sandboxes. Bind it to your workers' account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandplug
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  # A WebSocket opens with GET. From Kubernetes 1.35 it needs `create` too.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
  # A Job that runs no pod is the timer that ends a sandbox.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, patch, delete]
  # Not needed with network=on.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list]
  # Only for volumes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get]
  # Only to say why a pod hangs in its start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
