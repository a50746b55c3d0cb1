"""Finding what a loss trains: the first hypothesis that gives its very gradients."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from snrbench.backends.discrete import unfit
from snrbench.backends.estimator_checks import twinless
from snrbench.backends.noise import Noise
from snrbench.core.errors import UserError
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import IWAE, Estimator
from snrbench.core.models import Array
from snrbench.measurement.audit.hypotheses import PILOTS, Hypothesis, Subject
from snrbench.measurement.audit.noise import Grouping, Reading, groupings, gumbel_readings, readings
from snrbench.measurement.audit.slips import SLIPS
from snrbench.measurement.problem import Problem

_LOOSE = 1e-3  # a misfit that a guard such as log(p + 1e-8) may cause
_CLEARLY = 5  # a less plain hypothesis must fit this many times better
_LEAST_CORRELATION = 0.5  # of a reading of the loss's noise
_UNPAIRED = 200  # the calls whose mean is fitted if there is no such reading
_SCREENED = 12  # a hypothesis is first fitted to as few calls as give this many numbers
_STEPS = 12
_GUMBELS = Estimator("gumbel"), Estimator("gumbel_st")
_NORMALS = ("Normal", "Independent", "MultivariateNormalDiag")


def usual_scales(problem: Problem) -> list[float]:
    """Of a mean or a sum over the rows, which may be divided by the features."""
    n, features = len(problem.x), problem.model.features
    return [1.0, float(n), 1 / features, n / features]


def snapped(value: float, usual: Sequence[float], error: float) -> float:
    """The nearest of the `usual` values, if the share `error` reaches it."""
    nearest = min(usual, key=lambda one: abs(one - value))
    return nearest if abs(nearest - value) <= error * abs(value) + 1e-9 else value


def identify(
    subject: Subject, roles: dict[str, int | None], kl_weight: float
) -> dict[str, Hypothesis]:
    """For each role and its asked K. If no hypothesis is `exact`, it is the nearest plain one."""
    found = dict[str, Hypothesis]()
    searches = [_Search(subject, role, K, kl_weight) for role, K in roles.items()]
    for role, search in zip(roles, searches, strict=True):
        if fit := search.exact(next(iter(found.values()), None)):
            found[role] = fit
    for role, search in zip(roles, searches, strict=True):
        if role not in found:
            found[role] = search.nearest(next(iter(found.values()), None))
    return {role: found[role] for role in roles}


class _Search:
    """For one role's gradient or, if the loss has none, for its value."""

    def __init__(self, subject: Subject, role: str, K: int | None, kl_weight: float):
        self.subject, self.problem, self.K = subject, subject.problem, K
        self.noisy = subject.call(0).value != subject.call(1).value
        plain = replace(IWAE, kl_weight=kl_weight)
        self.plain = Hypothesis(Reading(1), Grouping(1, 1), plain, value_only=subject.value_only)
        self.part = np.zeros(1, int) if subject.value_only else self.problem.parts[role]
        self.few = range(min(PILOTS, -(-_SCREENED // len(self.part))))
        self.ranked: list[tuple[float, Hypothesis]] = []

    def _theirs(self, calls: range) -> Array:
        each = (self.subject.checked(self.subject.call(number)) for number in calls)
        found = [[one.value] if one.gradient is None else one.gradient[self.part] for one in each]
        return -self._varying(found)

    def _ours(self, h: Hypothesis, calls: range) -> Array:
        h = replace(h, scale=1, misfit=0, exact=False)  # so that equal ones share their gradients
        if h.value_only:
            return self._varying([[self.subject.value(h, number)] for number in calls])
        return self._varying([self.subject.gradient(h, number)[self.part] for number in calls])

    def _varying(self, found: list[Any]) -> Array:
        """A value may be off by a constant."""
        return np.array(found) - (np.mean(found) if self.subject.value_only else 0)

    def _rounding(self, h: Hypothesis) -> float:
        """The misfit that float32 alone may cause."""
        if h.value_only:
            size = abs(self.subject.call(0).value)
            return min(0.03, 1e-6 * size / (float(self._theirs(self.few).std()) or math.inf))
        return 2e-5 + 3e-7 * self.subject.size * (h.grouping.K > 1)

    def exact(self, other: Hypothesis | None) -> Hypothesis | None:
        """`other` is that of an earlier role, whose scale this one must have."""
        best = None
        for h in self._candidates(other):
            fit = self._fitted(h, self.few, other is None)
            if fit.misfit > _LOOSE + self._rounding(fit) or not fit.scale:
                continue
            if (not best or fit.misfit * _CLEARLY < best.misfit) and self._holds(fit):
                best = fit
                if fit.misfit <= self._rounding(fit):
                    break
        return best and self._tidied(replace(best, exact=True), 2e-4 + 5 * best.misfit)

    def _candidates(self, other: Hypothesis | None) -> Iterator[Hypothesis]:
        """The plainest come first."""
        start = self.plain
        if other:
            start = replace(start, scale=other.scale).having(kl_weight=other.estimator.kl_weight)
            layouts = [replace(start, reading=other.reading, grouping=other.grouping)]
            yield from () if other.relaxed else self._estimators(layouts[0])
            yield other
        else:
            layouts = []
        first, n, model = self.subject.call(0), len(self.problem.x), self.problem.model
        found, (kind, *others) = [*readings(first.drawn, n, model.noise_units)], model.kinds
        for reading in [other.reading] if other else found or [Reading(self._decoded())]:
            for grouping in groupings(reading.samples)[: None if reading.chosen else 2]:
                h = replace(start, reading=reading, grouping=grouping)
                if self._fitted(h, self.few, not other, steps=0).misfit <= _LOOSE:
                    yield h
                self.ranked.append((self._correlation(h), h))
        # These come second, since at a temperature near 0 they give θ what hard samples do.
        if not (others or unfit(model, _GUMBELS[0], 1) or start.value_only):
            for reading, one in product(gumbel_readings(first.drawn, n, kind), _GUMBELS):
                h = replace(start, reading=reading, grouping=Grouping(reading.samples, 1))
                yield replace(h, closed=True).having(name=one.name)
        self.ranked.sort(key=lambda pair: -pair[0])
        best = [h for _, h in self.ranked[:2]]
        if self.noisy and not found:
            return  # its noise can't be seen
        whole = [replace(best[0], grouping=one) for one in groupings(best[0].reading.samples)[:2]]
        layouts = [*dict.fromkeys(layouts + best + whole)]
        for h in layouts[bool(other) :]:
            yield from self._estimators(h)
        # A large KL weight favours other samples, so a fit that starts from 1 doesn't reach it.
        yield from (h.having(kl_weight=w) for h in layouts if h.grouping.K > 1 for w in (4.0, 16.0))
        normal = len(form := self.problem.model.traits.form) == 1 and form[0].startswith(_NORMALS)
        normal &= hasattr(self.problem.model.adapter, "model")  # a Pyro guide has no q to change
        for h, slip in product(layouts, SLIPS.values()):
            if not slip.shown_by and slip.least_K <= h.grouping.K and (normal or not slip.scale):
                for rescaled, closed in product(slip.rescalings(), (True, False)):
                    yield replace(h, slip=slip, rescaled=rescaled, closed=closed)

    def _estimators(self, h: Hypothesis) -> Iterator[Hypothesis]:
        yield from (h, replace(h, closed=True))
        for name in ("dreg", *BUILT_IN):
            record = (one := Estimator(name, kl_weight=h.estimator.kl_weight)).record
            if record.learns or record.regroups or record.ungrouped or one == h.estimator:
                continue
            if record.draws:  # the others would draw their samples in another way than the loss
                able = name in ("st", "reinmax", "exact") and not unfit(self.problem.model, one, 2)
                able &= h.grouping.K == 1 and not h.value_only
            else:
                able = h.grouping.K > 1 or name in ("dreg", "reinforce", "rws")
            if able and record.least_K <= h.grouping.K:
                yield replace(h, estimator=one)

    def _decoded(self) -> int:
        """How many samples of a point the loss decodes, as its layers show."""
        rows, theta = self.subject.call(0).rows, self.problem.model.moved_by("theta")
        fewest = min(filter(None, (rows.get(name) for name in theta)), default=0)
        if self.problem.model.discrete and not self.noisy:
            return 1  # it sums over the states
        if self.noisy and not (fewest or self.K):
            raise UserError("the audit can't see how many samples this loss draws. Give K")
        return fewest // len(self.problem.x) or self.K or 1

    def _correlation(self, h: Hypothesis) -> float:
        """Of the loss's noise with this one's."""
        calls = range(max(3, len(self.few)))
        theirs, ours = (one - one.mean(0) for one in (self._theirs(calls), self._ours(h, calls)))
        lengths = np.linalg.norm(theirs) * np.linalg.norm(ours)
        return abs(float(np.vdot(theirs, ours) / lengths)) if lengths > 0 else 0.0

    def _fitted(
        self, h: Hypothesis, calls: range, scales: bool, steps: int = _STEPS, pooled: bool = False
    ) -> Hypothesis:
        """By Gauss-Newton steps in its option and its KL weight. It `scales` it too."""
        theirs, (least, most) = self._theirs(calls), h.estimator.record.span
        theirs, options = (theirs.mean(0) if pooled else theirs).ravel(), h.estimator.options
        start = np.array([*options.values(), h.estimator.kl_weight], float)

        def at(numbers: Array) -> tuple[Hypothesis, Array]:
            *given, weight = numbers.tolist()
            moved = h.having(given=tuple(zip(options, given, strict=True)), kl_weight=weight)
            ours = np.nan_to_num((self._mean if pooled else self._ours)(moved, calls)).ravel()
            scale = float(theirs @ ours / (ours @ ours or math.inf)) if scales else h.scale
            misfit = np.linalg.norm(theirs - scale * ours) / (np.linalg.norm(theirs) or 1e-30)
            return replace(moved, scale=scale, misfit=float(misfit)), ours

        first, ours = best, _ = at(numbers := start)
        free = np.eye(len(start))[: None if h.estimator.record.kl_form else -1]
        for _ in range(steps * bool(len(free))):
            if best.misfit <= self._rounding(h):
                break
            moves = (
                free
                * (0.02 * abs(numbers) + 1e-3)
                * np.where((numbers > 0.5) & (numbers > least), -1, 1)
            )
            columns = np.stack([ours] * scales + [at(numbers + one)[1] - ours for one in moves], 1)
            solved = np.linalg.lstsq(columns, theirs - (not scales) * h.scale * ours, 1e-6)[0]
            new = numbers + solved[scales:] @ moves / (
                (solved[0] if scales else h.scale) or math.inf
            )
            new[:-1] = (
                new[:-1].clip(numbers[:-1] / 3, 3 * numbers[:-1] + 0.1).clip(least, most - 1e-3)
            )
            fit, ours = at(numbers := new.clip(-1e6, 1e6))
            if not fit.misfit < 0.9 * best.misfit:
                break
            best = fit
        return best if best.misfit * (2 if pooled else _CLEARLY) < first.misfit else first

    def _mean(self, h: Hypothesis, calls: range) -> Array:
        """On the loss's noise if that is known, and else on as much of our own."""
        if len(calls) == PILOTS:
            return np.asarray(self._ours(h, calls).mean(0))
        noise, times = Noise(self.subject.backend, 0), len(calls) // PILOTS
        return self.subject.mean_gradient(h, noise, PILOTS, times)[self.part]

    def _holds(self, h: Hypothesis) -> bool:
        """Whether it gives every tensor's gradient in every pilot call."""
        theirs, ours = self._theirs(range(PILOTS)), h.scale * self._ours(h, range(PILOTS))
        names, allowed = self.problem.names[self.part], 3 * (_LOOSE + self._rounding(h))
        errors, squares = np.mean((theirs - ours) ** 2, 0), np.mean(theirs**2, 0)
        return all(
            errors[own].mean() <= allowed**2 * (squares[own].mean() + 1e-4 * squares.mean())
            for own in (names == name for name in set(names))
        )

    def _tidied(self, h: Hypothesis, error: float) -> Hypothesis:
        """With round numbers, where the fit's `error` allows."""
        scale = math.copysign(snapped(abs(h.scale), usual_scales(self.problem), error), h.scale)
        weight, given = h.estimator.kl_weight, h.estimator.given
        usual = self.plain.estimator.kl_weight, float(f"{round(weight, 5):.3g}")
        weight = (
            usual[0] if abs(weight - usual[0]) < 5e-3 * usual[0] else snapped(weight, usual, error)
        )
        given = tuple((name, round(value, 3)) for name, value in given)
        return replace(h, scale=scale).having(kl_weight=weight, given=given)

    def nearest(self, other: Hypothesis | None) -> Hypothesis:
        """iwae or the ELBO, with any KL weight."""
        correlation, h = self.ranked[0]
        if paired := h.reading.chosen and correlation >= _LEAST_CORRELATION:
            shapes = [h.grouping]
        else:
            shapes = [one for one in groupings(h.reading.samples) if not one.strided]
        if h.value_only:  # its mean alone can show its scale
            h = replace(h, grouping=shapes[0])
            ratio = -self.subject.call(0).value / (self.subject.value(h, 0) or 1)
            scale = min(
                usual_scales(self.problem), key=lambda s: abs(math.log(abs(ratio or 1) / s))
            )
            return replace(h, scale=math.copysign(scale, ratio))
        if other:
            h, shapes = replace(h, reading=other.reading, scale=other.scale), [other.grouping]
        calls = range(PILOTS if paired else _UNPAIRED)
        # dreg has the mean with the least noise, and the closed form none in the KL.
        smooth = not twinless(self.problem.model)
        h = h if paired else h.having(name="dreg" if smooth else "iwae")
        if self.problem.model.discrete:  # iwae has no gradient for φ there, so θ's shape stands
            return replace(h, grouping=shapes[0] if paired or other else shapes[:2][-1]).having(
                name=IWAE.name
            )
        each = (replace(h, grouping=one, closed=bool(paired) and one.K == 1) for one in shapes)
        fits = [self._fitted(one, calls, not other, 2, pooled=True) for one in each]
        usual = 1, h.reading.samples, self.K  # another K must fit twice as well
        best = min(fits, key=lambda fit: fit.misfit * (1 if fit.K in usual else 2))
        return best.having(name=IWAE.name)
