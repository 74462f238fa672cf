# Three replicas of the image that node/Dockerfile builds. Put your own image and server in their place.
#
#   kubectl create secret generic tidegate --from-literal=tokens="$(openssl rand -hex 32)"
#   kubectl apply -f kubernetes.yaml
#
# A StatefulSet gives each replica a lasting name, which starts its session ids: `tidegate-0.` and so on.
# Route by that prefix as nginx.conf does, to tidegate-0.tidegate:8000 and its siblings.
apiVersion: v1
kind: Service
metadata:
  name: tidegate
spec:
  clusterIP: None
  selector:
    app: tidegate
  ports:
    - name: http
      port: 8000
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidegate
spec:
  serviceName: tidegate
  replicas: 3
  selector:
    matchLabels:
      app: tidegate
  template:
    metadata:
      labels:
        app: tidegate
    spec:
      automountServiceAccountToken: false
      # Otherwise a Service named tidegate may set TIDEGATE_PORT to a URL, which the gateway would take for --port.
      enableServiceLinks: false
      # More than --drainTimeout and --killTimeout together.
      terminationGracePeriodSeconds: 30
      containers:
        - name: tidegate
          image: mcp-everything:1
          command: [tidegate]
          args:
            - --stdio=mcp-server-everything
            - --outputTransport=streamableHttp
            - --stateful
            - --authTokenFile=/etc/tidegate/tokens
            - --healthEndpoint=/healthz
            - --readyEndpoint=/ready
            - --metricsEndpoint=/metrics
            - --logFormat=json
            - --drainTimeout=20s
          env:
            - name: TIDEGATE_INSTANCE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: http
              containerPort: 8000
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 2
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
            limits:
              # tidegate reads this limit and admits children up to 80% of it. The rest covers --maxMemory.
              memory: 512Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tokens
              mountPath: /etc/tidegate
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        # The only place where a server can write.
        - name: tmp
          emptyDir: {}
        - name: tokens
          secret:
            secretName: tidegate
