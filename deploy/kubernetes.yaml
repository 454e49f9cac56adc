# A cluster of three nodes. To grow it, raise `replicas`.
#   kubectl create secret generic ogive --from-literal=clusterSecret="$(openssl rand -hex 16)"
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: ogive-nodes
spec:
  # It only names the pods, so the shards' ports, 10909 to 11931, need no entry.
  clusterIP: None
  # A node is ready once the cluster has formed, so the nodes must find each other before that.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: ogive}
  ports:
    - {name: namesrv, port: 9876}
    - {name: nodes, port: 9877}
---
apiVersion: v1
kind: Service
metadata:
  name: ogive
spec:
  selector: {app.kubernetes.io/name: ogive}
  ports:
    - {name: namesrv, port: 9876}
    - {name: grpc, port: 8081}
    - {name: http, port: 9880}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ogive
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ogive}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ogive
spec:
  serviceName: ogive-nodes
  replicas: 3
  # The cluster forms once its first three nodes run, so one alone would never be ready.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: ogive}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ogive}
    spec:
      # A node forwards for up to 35 s after it has handed over.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      # They would set variables that start with OGIVE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10911
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: ogive}
      containers:
        - name: ogive
          image: ogive:0.1.0
          env:
            - name: OGIVE_NODE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: OGIVE_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: {name: ogive, key: clusterSecret}
            - name: NODES
              value: ogive-nodes.$(NAMESPACE).svc
            # The first three, however many there are.
            - name: OGIVE_JOIN
              value: ogive-0.$(NODES),ogive-1.$(NODES),ogive-2.$(NODES)
            # A pod's name outlasts its address. Raise shardsPerNode by one for every four cores that it requests.
            - name: OGIVE_SET
              value: nodeAddress=$(OGIVE_NODE).$(NODES),shardsPerNode=1
          ports:
            - {name: namesrv, containerPort: 9876}
            - {name: nodes, containerPort: 9877}
            - {name: grpc, containerPort: 8081}
            - {name: http, containerPort: 9880}
          # Rebuilding lost indexes reads the whole log.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # The page cache counts towards this, and is what serves consumers that are behind.
            # Clients may hold a quarter of it, unless memoryLimit says otherwise.
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
