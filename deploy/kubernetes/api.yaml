apiVersion: apps/v1
kind: Deployment
metadata: {name: dpl-api}
spec:
  replicas: 2
  strategy: {type: Recreate}  # An upgrade migrates the database, which older controllers must not use.
  selector: {matchLabels: {app: dpl-api}}
  template:
    metadata: {labels: {app: dpl-api}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # Their DPL_* variables would read as settings.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # `fsGroup` does not apply to ReadWriteMany volumes, so user 1000 could not write a new one.
        - name: own-home
          image: dpl-service
          command: [sh, -c, '[ "$(stat -c %u /var/lib/dpl)" = 1000 ] || chown 1000:1000 /var/lib/dpl']
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts: [{name: home, mountPath: /var/lib/dpl}]
      containers:
        - name: api
          image: dpl-service
          command: [dpl, serve, --host=0.0.0.0, --port=8000]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          env:
            - {name: DPL_DATA_ROOT, value: /data}
            - {name: DPL_RAY_URL, value: "http://dpl-head-svc:8265"}
            - {name: DPL_MLFLOW_URL, value: "http://dpl-mlflow:5000"}
            - {name: DPL_MLFLOW_PUBLIC_URL, value: "http://127.0.0.1:5050"}
            - {name: DPL_AUTOSCALE, value: '[{"nodes": 8, "cpus": 8, "gpus": 1}]'}
            - {name: DPL_TOKEN, valueFrom: {secretKeyRef: {name: dpl, key: api_token}}}
            - {name: DPL_MLFLOW_TOKEN, valueFrom: {secretKeyRef: {name: dpl, key: api_token}}}
            - {name: DPL_RAY_TOKEN, valueFrom: {secretKeyRef: {name: dpl, key: auth_token}}}
            - {name: DPL_DATABASE_URL, valueFrom: {secretKeyRef: {name: dpl, key: database_url}}}
          ports: [{name: http, containerPort: 8000}]
          # Not /readyz: while Ray or the database is down, clients should still be told so.
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/dpl}
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: dpl-home}}
        - {name: data, persistentVolumeClaim: {claimName: dpl-data, readOnly: true}}
---
apiVersion: v1
kind: Service
metadata: {name: dpl-api}
spec:
  selector: {app: dpl-api}
  ports: [{name: http, port: 8000}]
