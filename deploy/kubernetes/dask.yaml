apiVersion: v1
kind: Service
metadata:
  name: scheduler
spec:
  selector: { app.kubernetes.io/name: foveal, app.kubernetes.io/component: scheduler }
  ports:
    - { name: dask, port: 8786 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  replicas: 1
  # During a rolling update, the workers would be split between two schedulers.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: foveal, app.kubernetes.io/component: scheduler }
  template:
    metadata:
      labels: { app.kubernetes.io/name: foveal, app.kubernetes.io/component: scheduler }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: foveal
          args:
            - dask
            - scheduler
            - --protocol=tls
            - --port=8786
            - --no-dashboard
            - --dashboard-address=:8787
          env:
            - { name: FOVEAL_TLS_FILE, value: /etc/foveal-tls/cluster.pem }
          readinessProbe:
            httpGet: { path: /health, port: 8787 }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /etc/foveal-tls }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tls, secret: { secretName: tls } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: foveal, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: foveal, app.kubernetes.io/component: worker }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: foveal
          # Dask's memory limit does not cover the decoder subprocess, so the container sets one.
          args:
            - dask
            - worker
            - --nthreads=1
            - --no-nanny
            - --memory-limit=0
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            - { name: DASK_SCHEDULER_ADDRESS, value: "tls://scheduler:8786" }
            - { name: FOVEAL_TLS_FILE, value: /etc/foveal-tls/cluster.pem }
          envFrom:
            - secretRef: { name: storage }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /etc/foveal-tls }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tls, secret: { secretName: tls } }
        - { name: tmp, emptyDir: {} }
