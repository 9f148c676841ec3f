apiVersion: v1
kind: Namespace
metadata:
  name: foveal
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# A client of the scheduler or a worker can run code with the storage credentials. Dask requires the
# TLS key of the Secret `tls`, and this policy also blocks connections from other pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-foveal
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: foveal }
