# A program whose calls leave through a forward proxy in its own pod. Copy the parts into yours.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: billing }
  template:
    metadata:
      labels: { app.kubernetes.io/name: billing }
    spec:
      terminationGracePeriodSeconds: 90
      initContainers:
        - name: quotamark
          image: quotamark
          restartPolicy: Always # a sidecar, which starts before the program and stops after it
          args: [collect, --main, "https://quotas.example.com"]
          env:
            - { name: QUOTAMARK_DATA_DIR, value: /data/quotamark } # a folder that it can own
            - name: QUOTAMARK_KEY
              valueFrom:
                secretKeyRef: { name: quotamark-sidecar, key: collector }
          # It listens on loopback alone, where the kubelet's own HTTP probe cannot reach it.
          startupProbe:
            exec: &healthz
              command:
                - python
                - -c
                - "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8001); c.request('GET', '/healthz'); assert c.getresponse().status == 200"
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: *healthz
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 50m, memory: 192Mi }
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
      containers:
        - name: billing
          image: registry.example.com/billing
          env:
            - name: PROXY_KEY
              valueFrom:
                secretKeyRef: { name: quotamark-sidecar, key: program }
            # The user name is the client's name.
            - { name: HTTPS_PROXY, value: "http://billing:$(PROXY_KEY)@127.0.0.1:8001" }
            - { name: NO_PROXY, value: "localhost,127.0.0.1,.svc,.cluster.local" }
            - { name: SSL_CERT_FILE, value: /etc/quotamark/ca.pem }
            - { name: REQUESTS_CA_BUNDLE, value: /etc/quotamark/ca.pem }
            - { name: NODE_EXTRA_CA_CERTS, value: /etc/quotamark/ca.pem }
          volumeMounts:
            - { name: ca, mountPath: /etc/quotamark, readOnly: true }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: ca, configMap: { name: quotamark-ca } }
