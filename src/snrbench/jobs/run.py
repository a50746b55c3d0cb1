"""From a rule's name and settings to its output file."""

from importlib import import_module

from snrbench.jobs import plan, specs
from snrbench.results.files import write_dataset, write_text

# Each rule's settings, and the module with the function of its name. A job imports only that one.
RULES: dict[str, tuple[type[specs.Job], str]] = {
    "prepare_data": (specs.DataJob, "prepare"),
    "check_model": (specs.CheckModelJob, "own"),
    "check_estimator": (specs.CheckEstimatorJob, "own"),
    "train_model": (specs.TrainJob, "train"),
    "evaluate_model": (specs.EvaluateJob, "evaluate"),
    "measure_reference": (specs.ReferenceJob, "measure"),
    "measure_snr": (specs.SnrJob, "measure"),
    "measure_cost": (specs.CostJob, "measure"),
    "probe_backend": (specs.ProbeJob, "measure"),
    "collect_snr": (plan.CollectSnrJob, "gather"),
    "collect_training": (plan.CollectTrainingJob, "gather"),
    "compare_backends": (plan.CompareJob, "gather"),
    "check_agreement": (plan.VerdictJob, "gather"),
    "render_page": (plan.PageJob, "publish"),
    "render_sweep": (plan.SweepPageJob, "publish"),
    "render_index": (plan.IndexJob, "publish"),
}


def run_job(rule: str, settings: str) -> None:
    kind, module = RULES[rule]
    job = kind.model_validate_json(settings)
    result = getattr(import_module(f"snrbench.jobs.{module}"), rule)(job)
    if isinstance(result, str):
        write_text(result, job.output)
    else:
        write_dataset(result, job.output)
