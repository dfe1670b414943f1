# Writes each role's name into the fields that kustomize does not rename by itself.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: naming
replacements:
  - source: {kind: Deployment, fieldPath: metadata.name}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.scaleTargetRef.name]
  - source: {kind: Deployment, fieldPath: "metadata.labels.[app.kubernetes.io/component]"}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.args.1]
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.query]
        options: {delimiter: '"', index: 1}
