# The pages and the intake. Its volume keeps the spool of what hooks, spans and sidecars send.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quotamark-web
spec:
  replicas: 1
  serviceName: quotamark-web
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: web }
  template:
    metadata:
      labels: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: web }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext: { fsGroup: 999, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: web
          image: quotamark
          args: [web, --host, 0.0.0.0]
          envFrom:
            - secretRef: { name: quotamark }
          env:
            - { name: QUOTAMARK_DATA_DIR, value: /data/quotamark } # a folder that it can own
          ports:
            - { name: http, containerPort: 8000 }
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
            requests: { cpu: 100m, memory: 384Mi }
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
  name: quotamark-web
spec:
  selector: { app.kubernetes.io/name: quotamark, app.kubernetes.io/component: web }
  ports:
    - { name: http, port: 8000, targetPort: http }
