# The proxy. Its volume keeps the spool and the settings while the database is down.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quotamark-collect
spec:
  replicas: 2
  serviceName: quotamark-collect
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: collect }
  template:
    metadata:
      labels: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: collect }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext: { fsGroup: 999, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: collect
          image: quotamark
          args: [collect, --host, 0.0.0.0]
          envFrom:
            - secretRef: { name: quotamark }
          env:
            - { name: QUOTAMARK_DATA_DIR, value: /data/quotamark } # a folder that it can own
          ports:
            - { name: http, containerPort: 8001 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300 # an upgrade migrates the schema first
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # so that the Service stops sending calls before they are turned away
              exec: { command: [sleep, "5"] }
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
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: quotamark-collect
spec:
  selector: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: collect }
  ports:
    - { name: http, port: 8001, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quotamark-collect
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: collect }
