# snakemake --profile profiles/slurm --configfile config/paper.yaml
# Set these two, here or with --default-resources. docs/clusters.md has the rest.
default-resources:
  # slurm_partition: compute
  # slurm_account: my-lab

executor: slurm
jobs: 100 # queued or running at once
local-cores: 1 # the login node only fetches the data
# Slurm queues a pre-empted job again, and it goes on from its checkpoint.
slurm-requeue: true
slurm-jobname-prefix: snrbench

# Each retry asks for more memory and time. One that moves a training on doesn't count.
retries: 3
latency-wait: 60
show-failed-logs: true
# Outputs are written atomically, so those that a failed bundle leaves are whole.
keep-incomplete: true
# Small jobs share a submission. They take turns, on one GPU and in one job's memory.
group-components: {small: 50}
resources: {turn: 1}
set-resource-scopes: {turn: local}
