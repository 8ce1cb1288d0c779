# Give the first two a storage class that all nodes can mount, with working file locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: dpl-home}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Ti}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: dpl-data}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 500Gi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: dpl-mlflow}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 200Gi}}
