"""From a config to the list of jobs, each with a digest of its settings."""
