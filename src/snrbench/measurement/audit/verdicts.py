"""Whether the gradient of a user's loss is an unbiased estimate of ∇L_K, and by how much if not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from snrbench.backends.auditing import Call
from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import WEIGHT_SUMMARIES
from snrbench.core.errors import UserError
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import IWAE, Estimator
from snrbench.core.models import Array
from snrbench.core.progress import progress
from snrbench.core.streams import stream_key
from snrbench.measurement.audit.hypotheses import DEAD, Hypothesis, Subject
from snrbench.measurement.audit.noise import TheirNoise
from snrbench.measurement.audit.search import snapped, usual_scales
from snrbench.measurement.reference import elbo_reference
from snrbench.measurement.replicates import Replicates
from snrbench.stats.equality import Gap, gaps, mean_product
from snrbench.stats.moments import FOLDS, Moments

TARGET = "L_K"  # the name of the estimators whose mean is ∇L_K
_FIRST_STAGE, _GROWTH = 400, 5
# The first stage would miss a small bias, so there a role must pass this share of the tolerance.
_FIRST_TOLERANCE = 0.1
_FIRST_CALL = 10**6  # lower numbers are those of the search and of the value


class Verdicts:
    """For the roles of `fits`. It draws when it is made, until each is resolved."""

    def __init__(
        self,
        subject: Subject,
        fits: dict[str, Hypothesis],
        M: int | None,
        K: int,
        kl_weight: float,
        replicates: int,
        tolerance: float,
    ):
        self.subject, self.fits, self.K, self.tolerance = subject, fits, K, tolerance
        self.problem, self.kl_weight = (problem := subject.problem), kl_weight
        self.role_of = {
            k: k if k in fits else problem.model.role(k) for k in (*fits, *problem.kept)
        }
        self.parts = {k: problem.parts[k] for k, role in self.role_of.items() if role in fits}
        self._fit = fit = next(iter(fits.values()))
        self.M = M or max(1, fit.reading.samples // K)
        self.paired = bool(fit.reading.chosen) and fit.reading.samples == self.M * K
        self.known = {role: self._known(role, one) for role, one in fits.items()}
        self.families, shape = self._families(), (1, len(problem.names))
        sharp = elbo_reference(subject.backend, problem, kl_weight, FOLDS) if K == 1 else None
        self.sharp = [sharp] if sharp else []
        self.theirs, self.values = Moments(shape), Moments((2,))  # the loss's value, and L_K
        self.ours = {one: Moments(shape) for some in self.families.values() for one in some}
        first = FOLDS if all(self.known.values()) else _FIRST_STAGE
        with progress("Audit", replicates, "gradient") as bar:
            while True:
                self._draw(min(max(first, _GROWTH * self.theirs.count), replicates), bar.update)
                self._compare()
                early, left = self.theirs.count == _FIRST_STAGE, replicates / self.theirs.count
                within = _FIRST_TOLERANCE * tolerance if early else tolerance
                reach = math.inf if early else tolerance * math.sqrt(left)
                if left == 1 or all(self._resolved(role, within, reach) for role in fits):
                    break
                self.families = {
                    name: members
                    for name, members in self.families.items()
                    if name == TARGET or not all(self.gaps[name][role].found for role in fits)
                }

    def _declined(self, one: Estimator, M: int, K: int) -> str:
        problem = self.problem
        return declined(self.subject.backend, problem.model, problem.parameters, one, M, K)

    def _known(self, role: str, fit: Hypothesis) -> str:
        """The verdict that follows from what the loss is, if one does."""
        one, record = fit.estimator, fit.estimator.record
        if not fit.exact:
            return ""
        follows = (record.unbiased or record.theta_on_elbo) and fit.K == self.K
        if fit.slips or not follows or one.kl_weight != self.kl_weight:
            return "biased"
        relaxed = record.draws == "relaxed" and (role != "theta" or one.name == "gumbel")
        # θ's gradient needs no path, and a relaxation's bias depends on the model.
        unmet = role != "theta" and self._declined(one, *fit.grouping[:2])
        return "" if relaxed or unmet else "unbiased"

    def _families(self) -> dict[str, list[Estimator]]:
        """The built-in estimators to draw, grouped by their mean. The first are those of ∇L_K."""
        found: dict[str, list[Estimator]] = {TARGET: []}
        for one in (Estimator(name, kl_weight=self.kl_weight) for name in BUILT_IN):
            record = one.record
            # These repeat another's mean and are no quieter, so they would only cost time.
            repeats = record.unbiased or one.twin.key in found
            needless = not (record.needs_path or self.problem.model.discrete) and repeats
            if (
                needless
                or record.learns
                or record.regroups
                or (record.pools_groups and self.M == 1)
            ):
                continue
            name = one.name if record.pools_groups else TARGET if record.unbiased else one.twin.key
            unknown = not all(self.known[k] or self._relaxed(k) for k in self.fits)
            wanted = name == TARGET or (unknown and record.draws in ("", "relaxed"))
            if wanted and not self._declined(one, self.M, self.K):
                found.setdefault(name, []).append(one)
        if not found[TARGET]:
            reason = self._declined(IWAE, self.M, self.K)
            raise UserError(
                f"no estimator of ∇L_K runs on this model, so there is no target: {reason}"
            )
        return found

    def _draw(self, stop: int, advance: Callable[[int], object]) -> None:
        subject, fit, calls = self.subject, self._fit, dict[int, Call]()

        def call(number: int) -> Call:
            if number not in calls:
                calls[number] = subject.fresh(_FIRST_CALL + number)
            return calls[number]

        def normals(number: int) -> Array:
            return fit.grouping.grouped(subject.normals(fit.reading, call(number), number))

        noise = Noise(subject.backend, stream_key(self.problem.seed, "audit noise", self.K))
        if self.paired:
            size = len(self.problem.x) * self.M * self.K * self.problem.model.noise_units
            noise = TheirNoise(subject.backend, 0, of_call=normals, size=size)
        drawn = [one for members in self.families.values() for one in members]
        replicates = Replicates(self.problem, noise, drawn, self.M, self.K)
        for block in replicates.blocks(self.theirs.count, stop):
            if block.weights[:, WEIGHT_SUMMARIES.index("dead")].any():
                raise UserError(DEAD)
            numbers = range(self.theirs.count, self.theirs.count + len(block.gradients))
            values, slopes = zip(*(subject.checked(call(i))[:2] for i in numbers), strict=True)
            calls.clear()
            self.theirs.add(-np.array(slopes)[:, None])
            self.values.add(np.stack([values, block.weights[:, 0]], 1))
            for e, one in enumerate(drawn):
                self.ours[one].add(block.gradients[:, [e]], replicates.missing(block)[:, [e]])
            advance(len(numbers))

    def _members(self, family: str) -> list[Moments]:
        return [self.ours[one] for one in self.families[family]] + self.sharp * (family == TARGET)

    def _relaxed(self, role: str) -> bool:
        return self.fits[role].exact and self.fits[role].estimator.record.draws == "relaxed"

    def _quietest(self, family: str, part: Array) -> Array:
        members = self._members(family)
        return _folds(
            min(members, key=lambda one: np.sum(one.summary().std[0, part] ** 2) / one.count)
        )[:, part]

    def _closest(self, family: str, part: Array, theirs: Array) -> Array:
        """The differences from the member that shares the most of the loss's noise."""
        each = [theirs[:, part] - _folds(one)[:, part] for one in self._members(family)]
        return np.asarray(min(each, key=lambda values: np.sum(values**2)))

    def _fit_scale(self) -> Array:
        """Set the loss's scale, and give each fold's share in its error."""
        exact = [fit for fit in self.fits.values() if fit.exact]
        self.scale, self.scale_error = abs((exact or [self._fit])[0].scale) or 1, 0.0
        if exact:
            return np.zeros(FOLDS)
        part, theirs = self.parts[next(iter(self.fits))], _folds(self.theirs)

        def against(family: str) -> tuple[float, float, Array]:
            target = self._quietest(family, part)
            size = mean_product(target, target)
            scale = abs(mean_product(theirs[:, part], target) / size) if size > 0 else 0
            rest = self._closest(family, part, theirs / (scale := scale or self.scale))
            errors = rest @ target.mean(0) / (np.sum(target.mean(0) ** 2) or 1)
            misfit = mean_product(rest, rest) * scale**2
            return misfit * (1 if family == TARGET else 2), scale, errors - errors.mean()

        _, fitted, errors = min(map(against, self.families), key=lambda found: abs(found[0]))
        error = 4 * float(errors.std()) / math.sqrt(FOLDS)
        self.scale = snapped(fitted, usual_scales(self.problem), error + 0.01)
        self.scale_error = error * (self.scale == fitted)
        return errors * (self.scale == fitted)

    def _compare(self) -> None:
        errors = self._fit_scale()
        theirs, self.gaps = _folds(self.theirs) / self.scale, dict[str, dict[str, Gap]]()
        for name in self.families:
            differences, target = np.zeros((2, *theirs.shape))
            for part in (self.parts[role] for role in self.fits):
                differences[:, part] = self._closest(name, part, theirs)
                target[:, part] = self._quietest(name, part)
            differences -= np.outer(errors, target.mean(0))  # the scale's error moves every part
            typical = math.sqrt(self.theirs.count / FOLDS * np.mean(target**2))
            right = [
                role for role in self.fits if name == TARGET and self.known[role] == "unbiased"
            ]
            rest = {k: part for k, part in self.parts.items() if self.role_of[k] not in right}
            found = dict.fromkeys(self.parts, Gap(0.0, 0.0, 0.0, False))
            found |= gaps(differences, target, typical, rest) if rest else {}
            # A role differs if one of its tensors does.
            differing = {self.role_of[k] for k, gap in found.items() if gap.found}
            self.gaps[name] = found | {k: found[k]._replace(found=True) for k in differing}

    def _equals(self, family: str, part: str, tolerance: float) -> bool:
        gap = self.gaps[family][part]
        return not gap.found and gap.high <= tolerance

    def _resolved(self, role: str, tolerance: float, reach: float) -> bool:
        """Whether it has a verdict, and either has a family's mean or can get none.

        The replicates that are left can't narrow an interval that ends beyond `reach` enough.
        """
        each = (by_part[role] for by_part in self.gaps.values())
        if self._relaxed(role) and (gap := self.gaps[TARGET][role]).found:
            return gap.high - gap.low < gap.value / 8  # its size is what its user wants to know
        named = self.known[role] or all(gap.found or gap.high > reach for gap in each)
        differs = self.gaps[TARGET][role].found and (named or self.match(role, tolerance))
        return bool(differs) or self._equals(TARGET, role, tolerance)

    def verdict(self, part: str) -> str:
        if self.gaps[TARGET][part].found or self.known.get(part) == "biased":
            return "biased"
        return "unbiased" if self._equals(TARGET, part, self.tolerance) else "unresolved"

    def match(self, part: str, tolerance: float) -> Sequence[Estimator]:
        """The estimators that have the loss's mean. The one with the nearest noise is first."""
        if (fit := self.fits[role := self.role_of[part]]).exact and (
            self.known[role] or self._relaxed(role)
        ):
            one, wrong = fit.estimator, any(slip.name != "silent_hook" for slip in fit.slips)
            names = {self.M * self.K: "piwae"} if role == "theta" else {}
            names |= {self.K: one.name, 1: "vae" if one.name == IWAE.name else one.name}
            same = fit.K in names and one.kl_weight == self.kl_weight and not wrong
            return [replace(one, name=names[fit.K])] if same else []
        equal = [name for name in self.gaps if self._equals(name, part, tolerance)]
        if not equal or (TARGET not in equal and not self.gaps[TARGET][part].found):
            return []
        name = TARGET if TARGET in equal else min(equal, key=lambda k: self.gaps[k][part].high)
        columns = self.parts[part]
        noise = np.linalg.norm(self.theirs.summary().std[0, columns]) / self.scale

        def distance(one: Estimator) -> float:
            own = np.linalg.norm(self.ours[one].summary().std[0, columns])
            return round(float(abs(own - noise) / (own + noise or 1)), 3)

        return sorted(self.families[name], key=distance)

    def term(self, role: str) -> str:
        """Which term differs from that of the nearest hypothesis, as the loss's own noise shows."""
        fit, part, subject = self.fits[role], self.parts[role], self.subject
        if fit.exact or not fit.reading.chosen:
            return ""
        with subject.loss.steady():
            fit = replace(fit.having(kl_weight=self.kl_weight), closed=fit.K == 1)
            ours = np.array([subject.gradient(fit, i)[part] for i in range(3)])
            rest = (
                np.array([subject.call(i).gradient for i in range(3)])[:, part] / self.scale + ours
            )
        if np.linalg.norm(rest.std(0)) < 1e-3 * np.linalg.norm(ours.std(0)):
            return "fixed"
        return "likelihood" if role == "theta" else "kl" if self.known.get("theta") else ""


def _folds(moments: Moments) -> Array:
    """Each fold's mean [G, C]."""
    shares = moments.deviations(0)[0]
    return np.asarray(moments.summary().mean[0] + shares * math.sqrt(FOLDS * (FOLDS - 1)))
