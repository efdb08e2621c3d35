"""From whole models' times on one device to its speed in each class, and how well that predicts."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from numbers import Real

from partitioner.costs.amounts import CLASS_BITS, amounts, mflop, total_amounts
from partitioner.costs.compiler import CompilesWholeModels
from partitioner.costs.speeds import main_class
from partitioner.driver import Seen
from partitioner.errors import InvalidInput, UserError, suggest
from partitioner.formats import DEFAULT_LIMITS, ModelLimits, Shapes, specialise
from partitioner.graph import Graph, format_shape
from partitioner.graph.dtypes import is_float
from partitioner.graph.rewriting import nested_graphs
from partitioner.tuning import fitting
from partitioner.tuning.fitting import LAUNCH, Row, Terms

CLASSES = {"float32": "float32", "float16": "relaxed", "int8": "quant8"}
MAX_ROWS = 200
LEAST_MS, MOST_MS = 1e-6, 1e9
# How much faster than stated a link may be found to be, in the order in which they are tried.
_LINK_FACTORS = (1, 2, 4, 8, 32)


@dataclass(frozen=True)
class ModelTiming:
    """One whole model's time on one device alone."""

    model: Graph
    ms: float
    # `float32`, `float16` or `int8`. By default, what most of the model's arithmetic is.
    precision: str | None = None
    # By input. "" stands for the only one.
    shapes: Shapes | None = None
    # Where it came from, for messages.
    place: str = ""


@dataclass(frozen=True)
class Prediction:
    model: str
    measured_us: float
    # By a fit that saw this model in no class and at no shape. None if it is the only one.
    left_out_us: float | None

    @property
    def error(self) -> float | None:
        return None if self.left_out_us is None else abs(self.left_out_us / self.measured_us - 1)


@dataclass(frozen=True)
class ClassFit:
    precision: str
    terms: Terms
    # How many figures the rows set. The other terms keep their proportions to those.
    free_terms: int
    # The precision whose proportions it started from, or `stated` for the device's earlier speed.
    like: str | None
    seen: Seen
    predictions: Sequence[Prediction]

    @property
    def performance_class(self) -> str:
        return CLASSES[self.precision]

    @property
    def errors(self) -> list[float]:
        return sorted(each.error for each in self.predictions if each.error is not None)

    @property
    def error(self) -> float | None:
        """The median leave-one-out error, as a share."""
        return statistics.median(self.errors) if self.errors else None

    @property
    def error_of_nine_in_ten(self) -> float | None:
        errors = self.errors
        return errors[math.ceil(0.9 * len(errors)) - 1] if errors else None


@dataclass(frozen=True)
class DeviceFit:
    device: str
    classes: Sequence[ClassFit]
    # Given if the stated one is too slow for these times.
    transfer_gb_s: float | None = None


@dataclass(frozen=True)
class Sample:
    """All that a fit needs of a timing, so that its model can go."""

    name: str
    model_sha256: str
    precision: str
    row: Row
    crossing_bytes: float
    seen: Seen = field(repr=False)


def sample_of(
    timing: ModelTiming,
    compiler: CompilesWholeModels | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> Sample:
    if not (isinstance(timing, ModelTiming) and isinstance(timing.model, Graph)):
        raise InvalidInput(f"expected a ModelTiming of what load_model gives, not {timing!r:.80}")
    try:
        return _sample(timing, compiler, limits)
    except UserError as cause:
        raise type(cause)(f"{timing.place or timing.model.name}: {cause}") from cause


def fit_device(
    device: str, samples: Sequence[Sample], stated: Mapping[str, Terms], link_gb_s: float | None
) -> DeviceFit:
    """`stated` is the device's earlier speed, by class. A stated link is kept if it can be."""
    if not 0 < len(samples) <= MAX_ROWS:
        raise InvalidInput(f"calibrating takes from 1 to {MAX_ROWS} timings, not {len(samples)}")
    rate = link_gb_s and _likely_rate(samples, stated, link_gb_s)
    fitter = _Fitter(_over_link(samples, rate), stated)
    fits = [fitter.class_fit(precision) for precision in fitter.by_precision]
    return DeviceFit(device, fits, None if rate == link_gb_s else rate)


def _sample(
    timing: ModelTiming, compiler: CompilesWholeModels | None, limits: ModelLimits
) -> Sample:
    if not (isinstance(timing.ms, Real) and LEAST_MS <= float(timing.ms) <= MOST_MS):
        raise InvalidInput(f"the time must be from {LEAST_MS:g} to {MOST_MS:g} ms: {timing.ms!r}")
    shapes, inputs = dict(timing.shapes or {}), timing.model.inputs
    if "" in shapes:
        if len(inputs) != 1:
            raise InvalidInput(f"say which of {', '.join(inputs)} has that shape")
        shapes = {inputs[0]: shapes[""]}
    graph = specialise(timing.model, shapes, None, limits)
    for operand in map(graph.operands.__getitem__, graph.inputs):
        if operand.kind == "tensor" and operand.static_shape is None:
            raise InvalidInput(
                f"the input {operand.name!r} is {format_shape(operand.shape)}; give the shape that "
                f"was timed, as in {operand.name}=1,3,224,224 in a column `shape`"
            )
    if not graph.operations:
        raise InvalidInput("the model has no operation to take the time")
    own = main_class(graph, CLASSES.values(), False)
    precision = timing.precision or next((p for p in CLASSES if CLASSES[p] == own), "float32")
    if precision not in CLASSES:
        raise InvalidInput(f"unknown precision {precision!r}{suggest(precision, CLASSES)}")
    kind = CLASSES[precision]
    totals = _compiled(graph, compiler, precision) if compiler else total_amounts(graph, kind)
    # A network that is only said to be int8 was timed with integers for inputs and outputs.
    shrunk = kind == "quant8" and own != kind
    crossing = sum(
        math.prod(o.estimated_shape) if shrunk and is_float(o.dtype) else o.estimated_bytes
        for o in map(graph.operands.__getitem__, graph.inputs + graph.outputs)
    )
    row = Row({LAUNCH: 1, **totals}, timing.ms * 1000)
    return Sample(graph.name, graph.sha256, precision, row, crossing, _seen(graph, kind))


def _compiled(graph: Graph, compiler: CompilesWholeModels, precision: str) -> Terms:
    cycles = compiler.operation_cycles(graph) if compiler.compiles(graph) else {}
    if precision != "int8" or not any(cycles.values()):
        raise InvalidInput(
            f"{compiler.compiler} gives {compiler.name} nothing of it as {precision}"
        )
    return {"compiler_factor": sum(cycles.values()) * 1e6 / compiler.clock_hz}


def _seen(graph: Graph, kind: str) -> Seen:
    found = [(op, amounts(op, g, kind)) for g in nested_graphs(graph) for op in g.operations]
    plain = [amount for op, amount in found if not op.bodies]
    return Seen(
        sorted({op.alias or op.type for op, amount in found if amount}),
        max(map(mflop, plain), default=0.0),
        max((amount.get("weight_us_per_mb", 0.0) for amount in plain), default=0.0),
        max((amount.get("activation_us_per_mb", 0.0) for amount in plain), default=0.0),
    )


def _over_link(samples: Sequence[Sample], gb_s: float | None) -> Sequence[Sample]:
    if gb_s is None:
        return samples
    return [
        replace(s, row=replace(s.row, known_us=s.crossing_bytes / gb_s / 1000)) for s in samples
    ]


def _likely_rate(samples: Sequence[Sample], stated: Mapping[str, Terms], gb_s: float) -> float:
    """The slowest, from the stated one up, under which every class fits about as well as any."""
    misfits = {}
    # No rate will do at which a row's tensors alone take longer than the row.
    while any(s.crossing_bytes / gb_s / 1000 >= s.row.measured_us for s in samples):
        gb_s *= 2
    for rate in (gb_s * factor for factor in _LINK_FACTORS):
        fitter = _Fitter(_over_link(samples, rate), stated)
        misfits[rate] = list(map(fitter.misfit, fitter.by_precision))
    least = list(map(min, zip(*misfits.values(), strict=True)))
    close = (r for r, own in misfits.items() if all(map(lambda a, b: a <= b + 0.01, own, least)))
    return next(close, min(misfits, key=lambda rate: sum(misfits[rate])))


class _Fitter:
    """The class with most rows goes first, and lends its proportions to the others."""

    def __init__(self, samples: Sequence[Sample], stated: Mapping[str, Terms]) -> None:
        split = {name: [s for s in samples if s.precision == name] for name in CLASSES}
        self.by_precision = {precision: own for precision, own in split.items() if own}
        self._lead = max(self.by_precision, key=self._distinct)
        self._stated = stated
        self._fits: dict[tuple[str, str | None], Terms | None] = {}

    def class_fit(self, precision: str) -> ClassFit:
        samples, terms = self.by_precision[precision], self._fit(precision, None)
        assert terms is not None
        predictions = []
        for sample in samples:
            without = self._fit(precision, sample.model_sha256)
            left_out = sample.row.predicted_us(without) if without else None
            predictions.append(Prediction(sample.name, sample.row.measured_us, left_out))
        seen = Seen(
            sorted(set(chain.from_iterable(each.seen.types for each in samples))),
            max(each.seen.mflop for each in samples),
            max(each.seen.weight_mb for each in samples),
            max(each.seen.activation_mb for each in samples),
        )
        free = len(self._groups(precision))
        return ClassFit(precision, terms, free, self._like(precision), seen, predictions)

    def misfit(self, precision: str) -> float:
        terms, rows = self._fit(precision, None) or {}, self.by_precision[precision]
        return statistics.fmean(
            abs(math.log(each.row.predicted_us(terms) / each.row.measured_us)) for each in rows
        )

    def _distinct(self, precision: str) -> int:
        """Timing one model again tells nothing more about the terms."""
        return len({tuple(each.row.amounts.items()) for each in self.by_precision[precision]})

    def _groups(self, precision: str) -> fitting.Groups:
        terms = fitting.terms_of([each.row for each in self.by_precision[precision]])
        return fitting.free_groups(terms, self._distinct(precision))

    def _like(self, precision: str) -> str | None:
        if fitting.is_too_few(self._distinct(self._lead)) and CLASSES[precision] in self._stated:
            return "stated"
        return None if precision == self._lead else self._lead

    def _fit(self, precision: str, left_out: str | None) -> Terms | None:
        if (precision, left_out) not in self._fits:
            rows = [s.row for s in self.by_precision[precision] if s.model_sha256 != left_out]
            like = self._proportions(precision, left_out)
            terms = fitting.fit(rows, self._groups(precision), like) if rows else None
            self._fits[precision, left_out] = terms
        return self._fits[precision, left_out]

    def _proportions(self, precision: str, left_out: str | None) -> Terms | None:
        if (like := self._like(precision)) in (None, "stated"):
            return self._stated[CLASSES[precision]] if like else None
        # Narrower numbers have fewer bytes, which are counted, and about as much less of the rest.
        factor = CLASS_BITS[CLASSES[precision]] / CLASS_BITS[CLASSES[self._lead]]
        lead = self._fit(self._lead, left_out) or {}
        return {term: v if term.endswith("_per_mb") else v * factor for term, v in lead.items()}
