# snakemake --profile profiles/sge --configfile config/paper.yaml
# For Grid Engine. Add your queue and project to qsub, as in -q all.q -P my-lab. Your site may have
# other names for the parallel environment smp and the resource gpu: see qconf -spl and qconf -sc.
executor: cluster-generic

cluster-generic-submit-cmd: >-
  qsub -terse -V -cwd -S /bin/sh -N snrbench -j y -o logs/
  -l h_rt=$(({resources.runtime} * 60)),mem_free={resources.mem_mb}M
  $(test {threads} = 1 || echo -pe smp {threads})
  $(test {resources.gpu} = 0 || echo -l gpu={resources.gpu})
cluster-generic-cancel-cmd: qdel

# A job reports its own end, through a file. This command is asked about one that hasn't, and finds
# those that were deleted or killed. While the scheduler doesn't answer, a job counts as running.
cluster-generic-status-cmd: |-
  exec </dev/null # Snakemake fails on a long value that has no early slash
  status() {
    reply=$(qstat -j "$1" 2>&1) || problem=$reply
    case $reply in
      *"jobs do not exist"*) echo failed ;;
      # In the state Eqw, it would stay in the queue for ever.
      *"error reason"*) echo "$reply" | grep "error reason" >&2; qdel "$1" >&2; echo running ;;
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
