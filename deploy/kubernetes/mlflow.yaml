apiVersion: apps/v1
kind: Deployment
metadata: {name: dpl-mlflow}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: dpl-mlflow}}
  template:
    metadata: {labels: {app: dpl-mlflow}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: dpl-service
          command:
            - mlflow
            - server
            - --app-name=dpl
            - --host=0.0.0.0
            - --port=5000
            - --workers=1
            - --allowed-hosts=dpl-mlflow:5000,127.0.0.1:*,localhost:*
            - --backend-store-uri=sqlite:////var/lib/mlflow/mlflow.db
            - --artifacts-destination=/var/lib/mlflow/artifacts
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          env: [{name: DPL_TOKEN, valueFrom: {secretKeyRef: {name: dpl, key: api_token}}}]
          ports: [{name: http, containerPort: 5000}]
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: mlflow, mountPath: /var/lib/mlflow}
            - {name: home, mountPath: /var/lib/dpl, readOnly: true}  # For people's hashed tokens.
      volumes:
        - {name: mlflow, persistentVolumeClaim: {claimName: dpl-mlflow}}
        - {name: home, persistentVolumeClaim: {claimName: dpl-home, readOnly: true}}
---
apiVersion: v1
kind: Service
metadata: {name: dpl-mlflow}
spec:
  selector: {app: dpl-mlflow}
  ports: [{name: http, port: 5000}]
---
# MLflow speaks plain HTTP, so only the API may reach it. `kubectl port-forward` is not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dpl-mlflow}
spec:
  podSelector: {matchLabels: {app: dpl-mlflow}}
  ingress: [{from: [{podSelector: {matchLabels: {app: dpl-api}}}]}]
