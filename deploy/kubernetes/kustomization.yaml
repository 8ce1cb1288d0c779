# Needs KubeRay 1.6 or later, a PostgreSQL server, and the secret `dpl`; see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dpl
resources: [volumes.yaml, ray.yaml, api.yaml, mlflow.yaml]
images:
  - name: dpl-service
    newName: dpl-service  # Your registry's name for the image of deploy/Dockerfile.
    newTag: 0.1.0
