"""What every layer shares: the records of estimators and models, errors, streams and limits."""
