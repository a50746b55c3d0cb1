# yaml-language-server: $schema=schema.json
# The benchmark suite: your estimator against the built-in ones. docs/suite.md describes it.
suite:
  estimators: [] # yours, as in [my_estimator.py:blend]
  size: small # minutes on a laptop, offline. `full` is for a cluster
