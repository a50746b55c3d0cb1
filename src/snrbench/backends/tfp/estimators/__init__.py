"""The estimators, which know a model only by its log weights."""
