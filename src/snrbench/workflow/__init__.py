"""All that knows Snakemake or a scheduler: requests, locks, `plan` and `status`."""
