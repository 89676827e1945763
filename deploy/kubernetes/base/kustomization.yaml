# The three roles, on a PostgreSQL of your own. docs/deployment.md says what the Secret holds.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - collect.yaml
  - web.yaml
  - work.yaml
images:
  - name: quotamark
    newName: registry.example.com/quotamark # built from the Dockerfile
    newTag: 0.1.0
