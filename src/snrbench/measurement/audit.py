"""Whether the gradient of a user's loss is an unbiased estimate of ∇L_K, and what it is if not."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from snrbench.backends.checks.inspector import Loss
from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import WEIGHT_SUMMARIES, Backend
from snrbench.core.errors import UserError, listed
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import IWAE, Estimator
from snrbench.core.models import ROLES, SHARED, Array
from snrbench.core.progress import progress
from snrbench.core.streams import stream_key
from snrbench.measurement.pairing import paired_noise, seed_of
from snrbench.measurement.problem import Problem
from snrbench.measurement.replicates import Replicates
from snrbench.stats.equality import Gap, gaps, mean_product
from snrbench.stats.moments import FOLDS, Moments

TARGET = "L_K"  # the name of the estimators whose mean is ∇L_K
_FIRST_STAGE, _GROWTH = 400, 5
# The first stage would miss a small bias, so there a role must pass this share of the tolerance.
_FIRST_TOLERANCE = 0.1
_FAR = 3  # a fitted scale that is this many times off a mean's and a sum's isn't one of them


def families(backend: Backend, problem: Problem, M: int, K: int) -> dict[str, list[Estimator]]:
    """The built-in estimators that can run, grouped by their mean. The first are those of ∇L_K."""
    found: dict[str, list[Estimator]] = {TARGET: []}
    for one in map(Estimator, BUILT_IN):
        record = one.record
        # These repeat another's mean and are no quieter, so they would only cost time.
        repeats = record.unbiased or one.twin.key in found
        needless = not (record.needs_path or problem.model.discrete) and repeats
        if needless or record.learns or (record.pools_groups and M == 1) or record.regroups:
            continue
        if not declined(backend, problem.model, problem.parameters, one, M, K):
            name = one.name if record.pools_groups else TARGET if record.unbiased else one.twin.key
            found.setdefault(name, []).append(one)
    if not found[TARGET]:
        reason = declined(backend, problem.model, problem.parameters, IWAE, M, K)
        raise UserError(f"no estimator of ∇L_K runs on this model, so there is no target: {reason}")
    return found


class Comparison(NamedTuple):
    """The loss against each family, with its gradient divided by `scale`."""

    scale: float
    gaps: dict[str, dict[str, Gap]]  # by family, and then by part


class Audit:
    """Draws when it is made: in stages, until every role is resolved or `replicates` are used."""

    def __init__(
        self,
        backend: Backend,
        problem: Problem,
        loss: Loss,
        M: int | None,
        K: int,
        replicates: int,
        tolerance: float,
    ):
        self.problem, self.loss, self.K, self.tolerance = problem, loss, K, tolerance
        self.roles = [role for role in (*ROLES, SHARED) if len(problem.parts.get(role, ()))]
        self._key = stream_key(problem.seed, "audit", K)
        paired = paired_noise(backend, problem, loss, self._key, K)
        self.paired = paired is not None and M in (None, paired[1])
        own = Noise(backend, stream_key(problem.seed, "audit noise", K)), M or 1
        self._noise, self.M = paired if paired and self.paired else own
        self.families = families(backend, problem, self.M, K)
        shape = 1, len(problem.names)
        self.theirs, self.values = Moments(shape), Moments((2,))  # the loss's value, and L_K
        self.ours = {one: Moments(shape) for some in self.families.values() for one in some}
        with progress("Audit", replicates, "gradient") as bar:
            while True:
                first = not self.theirs.count
                self._draw(
                    min(max(_FIRST_STAGE, _GROWTH * self.theirs.count), replicates), bar.update
                )
                self.found = self._best_scale()
                strictness = _FIRST_TOLERANCE if first else 1
                reach = math.inf if first else tolerance * math.sqrt(replicates / self.theirs.count)
                if self.theirs.count == replicates or self._resolved(strictness * tolerance, reach):
                    break
                self.families = {
                    name: members
                    for name, members in self.families.items()
                    if name == TARGET or not all(self._differs(name, role) for role in self.roles)
                }

    def _draw(self, stop: int, advance: Callable[[int], object]) -> None:
        drawn = [one for members in self.families.values() for one in members]
        replicates = Replicates(self.problem, self._noise, drawn, self.M, self.K)
        for block in replicates.blocks(self.theirs.count, stop):
            if block.weights[:, WEIGHT_SUMMARIES.index("dead")].any():
                raise UserError(
                    "log p(x, z) is −∞ at some samples of q. So L_K is −∞, and has no gradient to "
                    "compare the loss with. Keep q within the model's support"
                )
            calls = range(self.theirs.count, self.theirs.count + len(block.gradients))
            results = [
                self.loss.differentiate(seed_of(self._key, i), self.problem.kept) for i in calls
            ]
            values, slopes = map(np.array, zip(*results, strict=True))
            if lost := set(self.problem.names[~np.isfinite(slopes).all(0)]):
                raise UserError(f"the loss's gradient of {listed(lost)} is NaN or infinite")
            self.theirs.add(-slopes[:, None])
            self.values.add(np.stack([values, block.weights[:, 0]], 1))
            for e, one in enumerate(drawn):
                self.ours[one].add(block.gradients[:, [e]], replicates.missing(block)[:, [e]])
            advance(len(calls))

    def _best_scale(self) -> Comparison:
        """That of a mean over the rows or of a sum, unless another explains the loss better.

        Another needs both roles, since with one, a wrong length would pass for a scale.
        """
        plain = [self._compare(scale) for scale in sorted({1.0, float(len(self.problem.x))})]
        best = min(
            plain, key=lambda one: (*self._misfit(one), one.gaps[TARGET][self.roles[0]].value)
        )
        if not any(self._misfit(best)) or len(self.roles) == 1:
            return best
        part = self.problem.parts[self.roles[0]]
        theirs, target = (
            _folds(one)[:, part] for one in (self.theirs, self._quietest(TARGET, part))
        )
        scale = mean_product(theirs, target) / (mean_product(target, target) or math.nan)
        if not scale > 0:
            return best
        fitted = self._compare(scale, part)
        far = all(abs(math.log(scale / one.scale)) > math.log(_FAR) for one in plain)
        better = self._misfit(fitted) < self._misfit(best)
        return fitted if better and (far or not self._misfit(fitted)[0]) else best

    def _misfit(self, one: Comparison) -> tuple[int, int]:
        """How many roles differ from every family, and how many from ∇L_K."""
        found = np.array([[by_part[r].found for r in self.roles] for by_part in one.gaps.values()])
        return int(found.all(0).sum()), int(found[0].sum())

    def _quietest(self, family: str, part: Array) -> Moments:
        members = (self.ours[one] for one in self.families[family])
        return min(members, key=lambda one: np.sum(one.summary().std[0, part] ** 2))

    def _compare(self, scale: float, fitted_on: Array | None = None) -> Comparison:
        theirs, parts, found = _folds(self.theirs) / scale, self.problem.parts, {}
        for name, members in self.families.items():
            differences, target = np.empty((2, *theirs.shape))
            for part in (parts[role] for role in self.roles):
                each = [theirs[:, part] - _folds(self.ours[one])[:, part] for one in members]
                differences[:, part] = min(each, key=lambda values: np.sum(values**2))
                target[:, part] = _folds(self._quietest(name, part))[:, part]
            if fitted_on is not None and name == TARGET:  # the scale's own error moves every part
                mean = target.mean(0)
                errors = differences[:, fitted_on] @ mean[fitted_on] / np.sum(mean[fitted_on] ** 2)
                differences -= np.outer(errors, mean)
            typical = math.sqrt(self.theirs.count / FOLDS * np.mean(target**2))
            found[name] = self._with_roles(gaps(differences, target, typical, parts))
        return Comparison(scale, found)

    def _with_roles(self, found: dict[str, Gap]) -> dict[str, Gap]:
        """A role differs if one of its tensors does."""
        differing = {
            self.problem.model.role(name) for name in self.problem.kept if found[name].found
        }
        return found | {role: found[role]._replace(found=True) for role in differing}

    def _differs(self, family: str, part: str) -> bool:
        return self.found.gaps[family][part].found

    def _equals(self, family: str, part: str, tolerance: float) -> bool:
        gap = self.found.gaps[family][part]
        return not gap.found and gap.high <= tolerance

    def _resolved(self, tolerance: float, reach: float) -> bool:
        """Whether each role has a verdict, and either has a family's mean or can get none.

        The replicates that are left can't narrow an interval that ends beyond `reach` enough.
        """

        def unmatched(role: str) -> bool:
            each = (by_part[role] for by_part in self.found.gaps.values())
            return all(gap.found or gap.high > reach for gap in each)

        return all(
            self._equals(TARGET, role, tolerance)
            or (self._differs(TARGET, role) and (unmatched(role) or self.match(role, tolerance)))
            for role in self.roles
        )

    def verdict(self, part: str) -> str:
        if self._differs(TARGET, part):
            return "biased"
        return "unbiased" if self._equals(TARGET, part, self.tolerance) else "unresolved"

    def match(self, part: str, tolerance: float) -> Sequence[Estimator]:
        """The estimators that have the loss's mean. The one with the nearest noise is first."""
        equal = [name for name in self.found.gaps if self._equals(name, part, tolerance)]
        if not equal or (TARGET not in equal and not self._differs(TARGET, part)):
            return []
        name = (
            TARGET if TARGET in equal else min(equal, key=lambda k: self.found.gaps[k][part].high)
        )
        columns = self.problem.parts[part]
        noise = np.linalg.norm(self.theirs.summary().std[0, columns]) / self.found.scale

        def distance(one: Estimator) -> float:
            own = np.linalg.norm(self.ours[one].summary().std[0, columns])
            return round(float(abs(own - noise) / (own + noise or 1)), 3)

        return sorted(self.families[name], key=distance)


def _folds(moments: Moments) -> Array:
    """Each fold's mean [G, C]."""
    shares = moments.deviations(0)[0]
    return np.asarray(moments.summary().mean[0] + shares * math.sqrt(FOLDS * (FOLDS - 1)))
