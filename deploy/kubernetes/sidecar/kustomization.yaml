apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - program.yaml
images:
  - name: quotamark
    newName: registry.example.com/quotamark # built from the Dockerfile
    newTag: 0.1.0
