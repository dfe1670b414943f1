# The resources common to all roles. Each folder in ../roles makes a copy with its own name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, scaling.yaml]
