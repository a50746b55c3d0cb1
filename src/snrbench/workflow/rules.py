"""What the Snakefile's rules ask of the plan. It and `reruns` know Snakemake's objects."""

import os
import sys
import sysconfig
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from snrbench.config.load import workflow_study
from snrbench.core.errors import UserError
from snrbench.core.extras import require_backend
from snrbench.core.memory import named_limit, reserve_less
from snrbench.jobs import forks
from snrbench.jobs.attempts import forget_failures
from snrbench.jobs.current import is_current
from snrbench.jobs.gpus import SHARED_GPUS, visible_gpus
from snrbench.jobs.spares import forget_deleted, forget_spares
from snrbench.plan.compute import TrainJob
from snrbench.plan.job import Job
from snrbench.plan.sources import versioned
from snrbench.plan.study import Plan
from snrbench.store.stale import keep_stale, stale_notice
from snrbench.workflow.conda import PACKAGE, lend_package
from snrbench.workflow.executors import mend_executors
from snrbench.workflow.lock import lock_directory
from snrbench.workflow.requests import Requests
from snrbench.workflow.reruns import decide_reruns, delete_checkpoints_too
from snrbench.workflow.saved import save_study
from snrbench.workflow.scaffold import default_config
from snrbench.workflow.stacks import Stacks
from snrbench.workflow.status import saved_steps

Kind = type[Job]
_SUITE_RULES = Path("workflow", "rules", "suite.smk")


class Rules:
    """Each method gives a rule's directive, as a function of the job's wildcards."""

    def __init__(self, workflow: Any, root: Path, checkpoints: Any = None):
        self.workflow, self.root, self.checkpoints = workflow, root, checkpoints
        if provider := workflow.storage_settings.default_storage_provider:
            raise UserError(
                f"snrbench can't keep its files in the storage provider {provider}, since its jobs "
                "share checkpoints and locks in one folder. Remove default-storage-provider, run "
                "in a folder that every node sees, and copy results/ and reports/ afterwards"
            )
        # Where HDF5's locks fail, as on some shared file systems, every dataset would seem damaged.
        os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
        reserve_less()
        # The default config is read here, since `configfile:` would merge its experiments in.
        files = [Path(file) for file in workflow.overwrite_configfiles or []]
        self.plan = Plan(versioned(workflow_study(workflow.config, files, default_config(root))))
        trials = any(grid.experiment.trial for grid in self.plan.grids.values())
        lacks = {
            "advice.trial": trials and checkpoints is None,
            "the suite": self.plan.study.config.suite and not (root / _SUITE_RULES).exists(),
        }
        for feature in filter(lacks.get, lacks):
            raise UserError(
                f"the workflow in {root} is from a version without {feature}. Replace its "
                "workflow/ folder with that of a new `snrbench init`"
            )
        mend_executors()
        self.requests = Requests(self.plan)
        self._request = cache(lambda output, n: self.requests.request(self.plan.jobs[output], n))
        self._reached: dict[Path, int] = {}
        self._outdated = cache(lambda path: path.exists() and not is_current(self.plan.jobs[path]))
        self._dag: Any = None
        self._conda = any(m.name == "CONDA" for m in workflow.deployment_settings.deployment_method)
        # Each bundle is a Snakemake job group. A profile sets them all as `small`.
        workflow.parent_groupids.update(
            (one.name, "small") for one in self.requests.bundles.values()
        )
        if workflow.remote_exec:  # a profile's --resources aren't passed on to a submission
            workflow.register_resource("turn", 1)
            config = self.plan.study.config
            if "SLURM_JOB_ID" in os.environ and config.device == "auto" and not config.gpu:
                # Slurm sets this only for a job with GPUs. A CPU job would see others' GPUs.
                os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
        elif notice := stale_notice(self.plan.grids):
            print(notice, file=sys.stderr)
        # Jobs use the snrbench that planned them, even if its environment isn't active.
        scripts = str(PACKAGE.resolve() / "bin") if self._conda else sysconfig.get_path("scripts")
        os.environ["PATH"] = os.pathsep.join([scripts, *os.get_exec_path()])

    def inputs(self, kind: Kind) -> Callable[..., list[str]]:
        def files(wildcards: Any) -> list[str]:
            if self._dag is not self.workflow.dag:
                self._dag = self.workflow.dag
                self._before_the_dag()
            job = self.plan.job(kind, wildcards)
            if earlier := job.awaits:
                # This raises until that job has run. Snakemake then asks for the inputs again.
                getattr(self.checkpoints, earlier.rule).get(**earlier.wildcards)
                self.plan.update(job)
            # A checkpoint is the same however long its run goes on, so more training reruns none
            # of its readers. If the run's other settings change, so do the readers' file names.
            trainings = map(ancient, self.plan.trainings(kind, wildcards))
            first = self._stacks.first(job) if self.workflow.is_main_process else None
            after = [ancient(str(first))] if first else []
            return [*self.plan.inputs(kind, wildcards), *trainings, *after]

        return files

    def _before_the_dag(self) -> None:
        """What needs objects of Snakemake's that don't yet exist when the Snakefile is read."""
        workflow = self.workflow
        if workflow.remote_exec:
            # --keep-going doesn't reach a submission. Without it, one failure stops a bundle.
            workflow.execution_settings.keep_going = True
        # A submission runs the jobs that it is given.
        outdated = self._outdated if workflow.is_main_process else lambda _: False
        decide_reruns(workflow, self.plan, outdated)
        delete_checkpoints_too(workflow.dag, self.plan)
        cores = (workflow.resource_settings.cores or 1) if self._runs_here else 0
        self._stacks = Stacks(self.requests, cores, lambda one: not one.exists() or outdated(one))
        executing = workflow.is_main_process and workflow.executor_plugin and not workflow.dryrun
        targets = map(Path, self.plan.targets)
        if executing and all(path.exists() and not outdated(path) for path in targets):
            # With nothing to do, Snakemake won't call `start`. `status` must still see this study.
            with suppress(UserError, OSError), ExitStack() as held:
                held.callback(lock_directory().release)
                save_study(self.plan.study)
                forget_failures()

    @property
    def _runs_here(self) -> bool:
        """Whether this process runs the whole study on its own machine."""
        return bool(self.workflow.is_main_process and self.workflow.local_exec)

    def settings(self, kind: Kind) -> Callable[..., str]:
        # A function, since Snakemake would read the braces of a string as wildcards.
        return lambda wildcards: self._stacks.settings(self.plan.job(kind, wildcards))

    def environment(self, kind: Kind) -> Callable[..., str]:
        def file(wildcards: Any) -> str:
            job = self.plan.job(kind, wildcards)
            setup = job.runs_on
            name = setup.backend if setup else wildcards.get("backend", "report")
            cuda = setup and setup.device == "cuda"
            return str(self.root / "envs" / f"{name}{'-cuda' if cuda else ''}.yaml")

        return file

    def group(self, kind: Kind) -> Callable[..., str | None]:
        def name(wildcards: Any) -> str | None:
            bundle = self.requests.bundles.get(self.plan.output(kind, wildcards))
            return bundle.name if bundle else None

        return name

    def threads(self, kind: Kind) -> Callable[..., Any]:
        return self._field(kind, "threads")

    def resources(self, kind: Kind) -> dict[str, Any]:
        config = self.plan.study.config
        # Each function slows a dry run, so a value that all jobs share is given as a constant.
        asked: dict[str, Any] = {name: self._field(kind, name) for name in ("mem_mb", "runtime")}
        asked["gpu"] = self._field(kind, "gpu") if config.gpu else 0
        if config.cluster.gpu_type:
            asked["gpu_model"] = self._field(kind, "gpu_model")
        if issubclass(kind, TrainJob):
            asked["runtime"] = self._going_on(kind, asked["runtime"])
        if config.cluster.gpu_partition:
            asked["slurm_partition"] = self._partition(kind)
        # A cluster's profile allows one turn in a submission, so a bundle's jobs run in turn.
        return asked | {"turn": 1}

    def _field(self, kind: Kind, name: str) -> Callable[..., Any]:
        return lambda wildcards, attempt: getattr(
            self._request(self.plan.output(kind, wildcards), attempt), name
        )

    def _partition(self, kind: Kind) -> Callable[..., Any]:
        def partition(wildcards: Any, input: Any, attempt: int, threads: int, rulename: str) -> Any:
            if self.requests.gpu(self.plan.job(kind, wildcards)):
                return self.plan.study.config.cluster.gpu_partition
            # Setting a resource on a rule hides the profile's default, so take that from `all`.
            default = self.workflow.get_rule("all").resources.get("slurm_partition")
            known = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
            return default.evaluate(wildcards, **known, async_run=self.workflow.async_run).value

        return partition

    def _going_on(self, kind: Kind, runtime: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `runtime` to grant one more retry whenever an attempt has saved further steps.

        A run then outlasts any time limit. Snakemake has no hook for a retry, but it does
        evaluate the job's resources again.
        """

        def counting(wildcards: Any, attempt: int) -> Any:
            job = self.plan.job(kind, wildcards)
            sizes, retries = self.requests.sizes(job), self.workflow.execution_settings.retries
            if retries and isinstance(job, TrainJob) and sizes:
                step, _ = saved_steps(job, sizes)
                if step > self._reached.setdefault(job.output, step):
                    self._reached[job.output] = step
                    rule = self.workflow.get_rule(kind.rule)
                    rule.restart_times = max(rule.restart_times, attempt - 1 + retries)
            # The first job of a stack takes at most as long as all of its runs would.
            runs = 1 if self._stacks.first(job) else len(self._stacks.of(job)) or 1
            return min(
                runs * runtime(wildcards, attempt), self.plan.study.config.cluster.max_minutes
            )

        return counting

    def start(self) -> None:
        try:
            self._lock = lock_directory()
            if not self._conda:
                for grid in self.plan.grids.values():
                    for backend in grid.config.backends:
                        require_backend(backend)
            self._share_gpus()
            save_study(self.plan.study)
            for name in self.plan.grids:
                keep_stale(name)
        except (UserError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr, flush=True)
            os._exit(1)  # on an exception, Snakemake would delete the running study's files
        forget_failures()
        forget_deleted()
        asked = self.workflow.dag_settings
        if asked.forceall or asked.forcerun or asked.forcetargets:
            forget_spares()
        if self._conda:
            lend_package()
        self._servers = forks.allow_servers(self._runs_here)

    def succeed(self) -> None:
        forget_spares()

    def fail(self) -> None:
        if limit := named_limit():
            print(f"A job that aborted may need more memory than {limit}.", file=sys.stderr)
        print(
            "`snrbench status` lists the jobs that failed, with their logs. "
            "`snrbench report` shows what has finished.",
            file=sys.stderr,
        )

    def _share_gpus(self) -> None:
        config = self.plan.study.config
        if not self.workflow.local_exec:
            os.environ.pop(SHARED_GPUS, None)
        elif config.gpu:
            found = visible_gpus()
            if not found and config.device != "cpu":
                raise UserError(
                    "gpu is true, but this machine has no GPU. Use a cluster's profile, or add "
                    "--config gpu=false"
                )
            os.environ[SHARED_GPUS] = " ".join(found)
        elif "gpu" in self.workflow.global_resources:
            raise UserError("the profile shares out GPUs, but gpu is false. Add --config gpu=true")
