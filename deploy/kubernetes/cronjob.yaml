apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # This must be less than the job file's grace_hours. The next run resumes an interrupted one.
      activeDeadlineSeconds: 79200
      # The delay before a retry doubles from 10 s, so six retries span about ten minutes.
      backoffLimit: 6
      podFailurePolicy:
        rules:
          - action: Ignore # An eviction does not count as an attempt.
            onPodConditions:
              - { type: DisruptionTarget, status: "True" }
          - action: FailJob # A usage error is not retried.
            onExitCodes: { containerName: job, operator: In, values: [2] }
      template:
        metadata:
          labels: { app.kubernetes.io/name: foveal, app.kubernetes.io/component: job }
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: job
              image: foveal
              args: [foveal, run, /etc/foveal/job.toml, "--scheduler=tls://scheduler:8786"]
              env:
                - { name: FOVEAL_TLS_FILE, value: /etc/foveal-tls/cluster.pem }
              envFrom:
                - secretRef: { name: storage }
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests: { cpu: "1", memory: 2Gi }
                limits: { memory: 4Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: job, mountPath: /etc/foveal }
                - { name: tls, mountPath: /etc/foveal-tls }
                - { name: tmp, mountPath: /tmp }
          volumes:
            - { name: job, configMap: { name: job } }
            - { name: tls, secret: { secretName: tls } }
            - { name: tmp, emptyDir: {} }
