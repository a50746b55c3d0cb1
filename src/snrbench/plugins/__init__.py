"""Finding, loading and calling the user's own code."""
