# The two operators' kinds, cut down to the fields that this provider may set. The server refuses any other.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: pytorchjobs.kubeflow.org}
spec:
  group: kubeflow.org
  scope: Namespaced
  names: {kind: PyTorchJob, plural: pytorchjobs}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [pytorchReplicaSpecs]
              properties:
                nprocPerNode: {type: string}
                elasticPolicy:
                  type: object
                  properties: {minReplicas: {type: integer}, maxReplicas: {type: integer}, rdzvBackend: {type: string}}
                pytorchReplicaSpecs:
                  type: object
                  additionalProperties:
                    type: object
                    properties: {replicas: {type: integer}, restartPolicy: {type: string}, template: *anything}
                runPolicy:
                  type: object
                  properties:
                    activeDeadlineSeconds: {type: integer}
                    ttlSecondsAfterFinished: {type: integer}
                    suspend: {type: boolean}
                    cleanPodPolicy: {type: string, enum: [All, Running, None]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: hyperpodpytorchjobs.sagemaker.amazonaws.com}
spec:
  group: sagemaker.amazonaws.com
  scope: Namespaced
  names: {kind: HyperPodPyTorchJob, plural: hyperpodpytorchjobs}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                nprocPerNode: {type: string}
                replicaSpecs:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties: {name: {type: string}, replicas: {type: integer}, template: *anything}
                runPolicy:
                  type: object
                  properties:
                    activeDeadlineSeconds: {type: integer}
                    ttlSecondsAfterFinished: {type: integer}
                    jobMaxRetryCount: {type: integer}
                    suspend: {type: boolean}
                    cleanPodPolicy: {type: string}
