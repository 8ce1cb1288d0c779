apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: dpl}
spec:
  rayVersion: 2.61.0  # As in the image.
  authOptions: {mode: token, secretName: dpl}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 300
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  headGroupSpec:
    # The head runs the jobs' drivers, and trains nothing. Keep it off nodes that can be pre-empted.
    rayStartParams: {num-cpus: "0", object-store-memory: "1000000000"}
    template:
      spec:
        enableServiceLinks: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: dpl-service
            securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
            resources:
              requests: {cpu: "4", memory: 24Gi}
              limits: {memory: 24Gi}
            volumeMounts:
              - {name: home, mountPath: /var/lib/dpl}
              - {name: data, mountPath: /data, readOnly: true}
        volumes:
          - {name: home, persistentVolumeClaim: {claimName: dpl-home}}
          - {name: data, persistentVolumeClaim: {claimName: dpl-data, readOnly: true}}
  workerGroupSpecs:
    # KubeRay adds the probes of Ray's pods. DPL_AUTOSCALE in api.yaml must describe this group.
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {object-store-memory: "1000000000"}
      template:
        spec:
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: ray
              image: dpl-service
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts:
                - {name: home, mountPath: /var/lib/dpl}
                - {name: data, mountPath: /data, readOnly: true}
          volumes:
            - {name: home, persistentVolumeClaim: {claimName: dpl-home}}
            - {name: data, persistentVolumeClaim: {claimName: dpl-data, readOnly: true}}
