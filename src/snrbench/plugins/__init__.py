"""The user's own models and estimators: finding, loading and checking them."""
