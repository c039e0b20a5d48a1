repo:
  namespace: ferrule
  api: v2.0
