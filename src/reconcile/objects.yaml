# What `reconcile` keeps in every cluster. Each value is a template; see objects.rs for the variables.
built_in:
  - {apiVersion: v1, kind: ServiceAccount, metadata: &cluster_dns {namespace: kube-system, name: cluster-dns}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: &node_dns {namespace: kube-system, name: node-dns}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: &backup {namespace: kube-system, name: etcdbackup}}

  - apiVersion: &rbac rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: &dns_role {name: "nodesaga:cluster-dns"}
    rules:
      - {apiGroups: [""], resources: [endpoints, namespaces, pods, services], verbs: [list, watch]}
      - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}

  - apiVersion: *rbac
    kind: ClusterRoleBinding
    metadata: *dns_role
    roleRef: {<<: [&cluster_role {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole}, *dns_role]}
    subjects: [{<<: *cluster_dns, kind: ServiceAccount}]

  # For `kubectl logs` and `exec`.
  - apiVersion: *rbac
    kind: ClusterRoleBinding
    metadata: {name: "nodesaga:kube-apiserver"}
    roleRef: {<<: *cluster_role, name: "system:kubelet-api-admin"}
    subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-apiserver}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: *cluster_dns
    spec:
      replicas: 2
      selector: &cluster_dns_pods {matchLabels: &cluster_dns_labels {app.kubernetes.io/name: cluster-dns}}
      template:
        metadata: {labels: *cluster_dns_labels}
        spec:
          serviceAccountName: cluster-dns
          priorityClassName: system-cluster-critical
          dnsPolicy: Default
          topologySpreadConstraints:
            - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: *cluster_dns_pods}
          volumes: [{name: config, configMap: {name: cluster-dns}}]
          containers:
            - name: coredns
              image: "{{ images.coredns }}"
              args: [-conf, /config/Corefile]
              volumeMounts: &config [{name: config, mountPath: /config, readOnly: true}]
              resources: {requests: {cpu: 50m, memory: 128Mi}}
              livenessProbe: {httpGet: {path: /health, port: 8080}}
              readinessProbe: {httpGet: {path: /ready, port: 8181}}
              securityContext:
                <<: &confined {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
                capabilities: &may_listen {drop: [ALL], add: [NET_BIND_SERVICE]}

  # Pods ask their own node, which is what each kubelet's clusterDNS says.
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: *node_dns
    spec:
      selector: {matchLabels: &node_dns_labels {app.kubernetes.io/name: node-dns}}
      template:
        metadata: {labels: *node_dns_labels}
        spec:
          serviceAccountName: node-dns
          automountServiceAccountToken: false
          priorityClassName: system-node-critical
          hostNetwork: true
          shareProcessNamespace: true
          tolerations: [{operator: Exists}]
          securityContext: {runAsUser: 0}
          volumes: [{name: config, configMap: {name: node-dns}}]
          containers:
            - name: unbound
              image: "{{ images.unbound }}"
              command: [unbound, -d, -c, /config/unbound.conf]
              volumeMounts: *config
              resources: {requests: {cpu: 10m, memory: 32Mi}}
              securityContext: {<<: *confined, capabilities: *may_listen}
            - name: reload
              image: "{{ images.busybox }}"
              command:
                - sh
                - -c
                - |
                  trap exit TERM
                  while seen=$(cat /config/unbound.conf); do
                    sleep 5
                    [ "$seen" = "$(cat /config/unbound.conf)" ] || killall -HUP unbound
                  done
              volumeMounts: *config
              securityContext: &unprivileged {<<: *confined, capabilities: {drop: [ALL]}}

  - apiVersion: v1
    kind: Service
    metadata: *cluster_dns
    spec:
      selector: *cluster_dns_labels
      ports: [{name: udp, port: 53, targetPort: 1053, protocol: UDP}, {name: tcp, port: 53, targetPort: 1053, protocol: TCP}]

  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: *cluster_dns
    spec: {selector: *cluster_dns_pods, maxUnavailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow}

cluster_dns:
  apiVersion: v1
  kind: ConfigMap
  metadata: *cluster_dns
  data:
    Corefile: |
      .:1053 {
          errors
          health
          ready
          reload
          cache 30
          loadbalance
          kubernetes {{ domain }} in-addr.arpa ip6.arpa {
              fallthrough in-addr.arpa ip6.arpa
          }
          forward . {{ upstreams | join(' ') or '/etc/resolv.conf' }}
      }

node_dns:
  apiVersion: v1
  kind: ConfigMap
  metadata: *node_dns
  data:
    unbound.conf: |
      server:
        username: ""
        chroot: ""
        directory: "/"
        pidfile: ""
        use-syslog: no
        module-config: "iterator"
        interface-automatic: yes
        unblock-lan-zones: yes
      {%- for network in ['10.0.0.0/8', '100.64.0.0/10', '172.16.0.0/12', '192.168.0.0/16', 'fc00::/7'] %}
        access-control: {{ network }} allow
      {%- endfor %}
      {%- for zone in [domain, 'in-addr.arpa', 'ip6.arpa', ''] %}
      forward-zone:
        name: "{{ zone }}."
      {%- for address in ([cluster_dns] if zone or not upstreams else upstreams) %}
        forward-addr: {{ address }}
      {%- endfor %}
      {%- endfor %}

api_endpoints:
  apiVersion: v1
  kind: Endpoints
  metadata: {namespace: default, name: kubernetes}
  subsets:
    - addresses: "{{ ready }}"
      notReadyAddresses: "{{ not_ready }}"
      ports: [{name: https, port: 6443}]

etcd_service:
  apiVersion: v1
  kind: Service
  metadata: &etcd {namespace: kube-system, name: cke-etcd}
  spec: {type: ClusterIP, clusterIP: None, ports: &etcd_ports [{port: 2379}]}

etcd_endpoints:
  apiVersion: v1
  kind: Endpoints
  metadata: *etcd
  subsets: [{addresses: "{{ ready + not_ready }}", ports: *etcd_ports}]

# The job saves a snapshot. The pod keeps the claim mounted, for `kubectl cp`, and deletes the oldest.
backup:
  configmap: {apiVersion: v1, kind: ConfigMap, metadata: *backup, data: {rotate: "{{ rotate ~ '' }}"}}
  secret: {apiVersion: v1, kind: Secret, metadata: *backup}
  service:
    apiVersion: v1
    kind: Service
    metadata: *backup
    spec: {type: ExternalName, externalName: "cke-etcd.kube-system.svc.{{ domain }}"}
  # Under a controller, or every drain would refuse it.
  pod:
    apiVersion: apps/v1
    kind: Deployment
    metadata: *backup
    spec:
      strategy: {type: Recreate}
      selector: {matchLabels: &keeper {app.kubernetes.io/name: etcdbackup}}
      template:
        metadata: {labels: *keeper}
        spec:
          <<: &backup_pod
            serviceAccountName: etcdbackup
            automountServiceAccountToken: false
            securityContext: {runAsUser: 10000, runAsGroup: 10000, fsGroup: 10000}
          volumes:
            - &claim {name: snapshots, persistentVolumeClaim: {claimName: "{{ claim }}"}}
            - {name: config, configMap: {name: etcdbackup}}
          containers:
            - name: keeper
              image: "{{ images.busybox }}"
              command:
                - sh
                - -c
                - |
                  trap exit TERM
                  while true; do
                    ls -t /snapshots/*.db 2>/dev/null | tail -n "+$(($(cat /config/rotate) + 1))" | xargs -r rm
                    sleep 60 & wait
                  done
              volumeMounts: [&snapshots {name: snapshots, mountPath: /snapshots}, {name: config, mountPath: /config}]
              securityContext: *unprivileged
  job:
    apiVersion: batch/v1
    kind: CronJob
    metadata: *backup
    spec:
      schedule: "{{ schedule }}"
      concurrencyPolicy: Forbid
      jobTemplate:
        spec:
          activeDeadlineSeconds: 1800
          template:
            spec:
              <<: *backup_pod
              restartPolicy: Never
              # The claim may allow only one node.
              affinity:
                podAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: *keeper}}
              volumes: [*claim, {name: identity, secret: {secretName: etcdbackup}}]
              containers:
                - name: snapshot
                  image: "{{ images.etcd }}"
                  env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
                  command:
                    - etcdctl
                    - --endpoints=https://etcdbackup.kube-system.svc:2379
                    - --cacert=/identity/ca.crt
                    - --cert=/identity/identity.pem
                    - --key=/identity/identity.pem
                    - snapshot
                    - save
                    - /snapshots/$(POD).db
                  volumeMounts: [*snapshots, {name: identity, mountPath: /identity}]
                  securityContext: *unprivileged
