# snakemake --profile profiles/lsf --configfile config/paper.yaml
# For LSF 10.1. Add your queue and project to bsub, as in -q normal -P my-lab.
executor: cluster-generic

cluster-generic-submit-cmd: >-
  bsub -J snrbench -o logs/%J.log -n {threads} -W {resources.runtime}
  -R "span[hosts=1] rusage[mem={resources.mem_mb}MB]"
  $(test {resources.gpu} = 0 || echo -gpu num={resources.gpu}) <
cluster-generic-cancel-cmd: bkill

# A job reports its own end, through a file. This command is asked about one that hasn't, and finds
# those that were deleted or killed. While the scheduler doesn't answer, a job counts as running.
cluster-generic-status-cmd: |-
  exec </dev/null # Snakemake fails on a long value that has no early slash
  status() {
    reply=$(bjobs -noheader -o stat "$1" 2>&1) || problem=$reply
    case $reply in
      *DONE* | *EXIT* | *ZOMBI* | *"> is not found"*) echo failed ;;
      *) printf %s "$problem" >&2; echo running ;;
    esac
  }
  status
max-status-checks-per-second: 1

jobs: 100 # queued or running at once
local-cores: 1 # the login node only fetches the data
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
