# The background jobs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quotamark-work
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: work }
  template:
    metadata:
      labels: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: work }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext: { fsGroup: 999, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: work
          image: quotamark
          args: [work]
          envFrom:
            - secretRef: { name: quotamark }
          env:
            - { name: QUOTAMARK_DATA_DIR, value: /data/quotamark } # a folder that it can own
          readinessProbe: # it has no port; this passes once the database has this release's schema
            exec: { command: [quotamark, migrate] }
            periodSeconds: 60
            timeoutSeconds: 30
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: data, emptyDir: {} }
