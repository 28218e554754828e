apiVersion: setpoint.dev/v1alpha1
kind: Blueprint
metadata:
  name: tenant
spec:
  schema:
    group: platform.example
    apiVersion: v1
    kind: Tenant
    scope: Cluster
    spec:
      replicas: integer | default=1 minimum=1 maximum=5
      gigabytes: integer | default=10 minimum=1 description="The size of its database."
    status:
      namespace: ${home.metadata.name}
      database: ${string(database.status.outputs.address)}
      available: ${app.status.availableReplicas}
  resources:
  - id: settings
    externalRef:
      apiVersion: v1
      kind: ConfigMap
      metadata: {namespace: platform, name: settings}

  - id: home
    template:
      apiVersion: v1
      kind: Namespace
      metadata:
        name: tenant-${schema.metadata.name}

  - id: quota
    template:
      apiVersion: v1
      kind: ResourceQuota
      metadata:
        name: tenant
        namespace: ${home.metadata.name}
      spec:
        hard: {pods: "10", persistentvolumeclaims: "2"}

  - id: account
    template:
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: tofu
        namespace: ${home.metadata.name}

  - id: binding
    template:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata:
        name: tofu
        namespace: ${home.metadata.name}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "setpoint:module"}
      subjects:
      - kind: ServiceAccount
        name: ${account.metadata.name}
        namespace: ${home.metadata.name}

  # It refers to the binding, so it is made after that and destroyed before it.
  - id: database
    readyWhen:
    - ${database.status.observedGeneration == database.metadata.generation}
    - ${database.status.conditions.exists(it, it.type == "Ready" && it.status == "True")}
    template:
      apiVersion: setpoint.dev/v1alpha1
      kind: Module
      metadata:
        name: database
        namespace: ${home.metadata.name}
      spec:
        source:
          url: ${settings.data.repository}
          path: database
        image: ${settings.data.tofuImage}
        serviceAccountName: ${binding.subjects[0].name}
        destroyOnDeletion: true
        variables:
          tenant: ${schema.metadata.name}
          gigabytes: ${schema.spec.gigabytes}

  - id: app
    readyWhen:
    - ${app.status.availableReplicas == app.spec.replicas}
    template:
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: app
        namespace: ${home.metadata.name}
      spec:
        replicas: ${schema.spec.replicas}
        selector:
          matchLabels: {app: app}
        template:
          metadata:
            labels: {app: app}
          spec:
            terminationGracePeriodSeconds: 1
            containers:
            - name: web
              image: ${settings.data.appImage}
              command: [sh, -c, 'echo "Using $DATABASE" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
              readinessProbe:
                tcpSocket: {port: 8080}
                periodSeconds: 1
              env:
              - name: DATABASE
                value: ${string(database.status.outputs.address)}
              - name: PASSWORD
                valueFrom:
                  secretKeyRef:
                    name: ${database.status.outputsSecret}
                    key: password
