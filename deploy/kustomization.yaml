# Deploy with: kubectl apply --kustomize deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: foveal
resources:
  - kubernetes/namespace.yaml
  - kubernetes/dask.yaml
  - kubernetes/cronjob.yaml
configMapGenerator:
  - name: job
    files: [job.toml]
images:
  - name: foveal
    newName: foveal # Replace this with the name under which you pushed the image.
    newTag: 0.1.0
replicas:
  - name: worker
    count: 4
