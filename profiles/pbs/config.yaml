# snakemake --profile profiles/pbs --configfile config/paper.yaml
# For PBS Professional and OpenPBS. Add your queue and account to qsub, as in -q workq -A my-lab.
executor: cluster-generic

cluster-generic-submit-cmd: >-
  qsub -V -N snrbench -j oe -o logs/ -l walltime=$(({resources.runtime} * 60))
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb$(test {resources.gpu} = 0 ||
  echo :ngpus={resources.gpu})
cluster-generic-cancel-cmd: qdel

# A job reports its own end, through a file. This command is asked about one that hasn't, and finds
# those that were deleted or killed. While the scheduler doesn't answer, a job counts as running.
cluster-generic-status-cmd: |-
  exec </dev/null # Snakemake fails on a long value that has no early slash
  status() {
    reply=$(qstat "$1" 2>&1) || problem=$reply
    case $reply in
      *"Unknown Job Id"* | *"Job has finished"* | *[0-9]" "[CF]" "*) echo failed ;;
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
