# A nightly catch-up on the cluster of ray-cluster.yaml, with the site's set-up in a ConfigMap:
#   kubectl create configmap planktonray-site --from-file=jobs/site.toml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: planktonray-catch-up
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
          containers:
            - name: submit
              image: planktonray:0.1.0
              command: [bash, -ec]
              args:
                - >-
                  mkdir job; cp -L /site/site.toml job/;
                  ray job submit --address http://planktonray-head-svc:8265 --working-dir job
                  -- python /opt/jobs/run_site.py site.toml
              env:
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: planktonray, key: auth_token} # KubeRay makes this secret
              resources:
                requests: {cpu: 200m, memory: 512Mi}
                limits: {memory: 1Gi}
              volumeMounts:
                - {name: site, mountPath: /site, readOnly: true}
          volumes:
            - name: site
              configMap: {name: planktonray-site}
