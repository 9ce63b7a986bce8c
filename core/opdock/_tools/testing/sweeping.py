"""Random nodes at each version and type that a provider declares, against cpu-numpy."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import onnx

import opdock
from opdock import _plugins
from opdock._contract.kernels import Kernel
from opdock._ir.schema import Schema
from opdock._ir.types import is_float
from opdock._session.providers import HOST_PROVIDER
from opdock._tools.testing.cases.draw import BUILDERS, FORMS, Draw, data_constraint, data_types, operator
from opdock._tools.testing.comparing import Tolerance, assert_same
from opdock._tools.testing.models import Feeds, describe, drawn_model, hide_sizes, put_behind_transposes
from opdock._tools.testing.subject import Declined, Subject, open_alone
from opdock.errors import InvalidArgument

_ATTEMPTS = 12  # to draw a case that the provider takes, since it may lack some options or need constant weights
_OFFERS = 2
_TOLERANCES = {"bfloat16": (3e-2, 3e-2), "float16": (4e-3, 4e-3)}
_USUAL_TOLERANCE = (1e-4, 1e-4)


@dataclass(frozen=True)
class Combination:
    """An operator at one version, with one type for its data."""

    schema: Schema
    type_name: str
    types: Mapping[str, Collection[str]]
    """What the provider declares for each constraint."""
    forms: Sequence[str]
    transposes: bool
    is_declared: bool
    """Whether a kernel of the provider names it, so that there is no need to ask."""

    @property
    def operator(self) -> str:
        return operator(self.schema)

    @property
    def name(self) -> str:
        return f"{self.operator}-{self.schema.since_version}-{self.type_name}".rstrip("-")

    def offer(self, subject: Subject) -> None:
        """It draws the nodes that `run` would, but only the first few unless the provider declares the type."""
        self._check_drawable()
        refusals = []
        for attempt, (position, form) in product(
            range(_ATTEMPTS if self.is_declared else _OFFERS), enumerate(self.forms)
        ):
            try:
                model, _ = self._model(form, position * _ATTEMPTS + attempt)
                return subject.offer(model, simplify=False, op_type=self.schema.op_type)
            except Declined as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def run(self, subject: Subject, tolerance: Tolerance | None) -> None:
        for session, model, feeds in self._accepted(subject):
            try:
                wanted = open_alone(model, HOST_PROVIDER, {}, simplify=False).run(None, feeds)
                for results in subject.results(session, model, feeds):
                    for got, want in zip(results, wanted, strict=True):
                        assert_same(got, want, *self._limits(want, tolerance))
            except Exception as error:
                error.add_note(
                    f"The model was:\n{describe(model)}\nfed { {name: x.shape for name, x in feeds.items()} }"
                )
                raise

    def _accepted(self, subject: Subject) -> Iterator[tuple[opdock.InferenceSession, onnx.ModelProto, Feeds]]:
        """A case of each form that the provider takes. If there is none at all, it has declined."""
        self._check_drawable()
        refusals = []
        for position, form in enumerate(self.forms):
            for attempt in range(_ATTEMPTS):
                model, feeds = self._model(form, position * _ATTEMPTS + attempt)
                try:
                    session = subject.open(model, simplify=False, op_type=self.schema.op_type)
                except Declined as refusal:
                    refusals.append(refusal)
                else:
                    yield session, model, feeds
                    break
        if len(refusals) == len(self.forms) * _ATTEMPTS:
            raise refusals[0]

    def _check_drawable(self) -> None:
        if self.operator not in BUILDERS:
            raise Declined(f"the sweep cannot make nodes of {self.operator}")

    def _model(self, form: str, seed: int) -> tuple[onnx.ModelProto, Feeds]:
        draw = Draw(self.schema, self.type_name, form, seed, self.types)
        model, feeds = drawn_model(draw, constant_share=draw.pick(0, 0.5, 1, 1))
        if self.transposes and draw.ragged and draw.integer(0, 1):
            put_behind_transposes(model, feeds, draw)
        if draw.integer(0, 2) == 0:
            hide_sizes(model.graph.input[:1])
        return model, feeds

    def _limits(self, want: Any, given: Tolerance | None) -> Tolerance:
        rtol, atol = given or max(_TOLERANCES.get(name, _USUAL_TOLERANCE) for name in (self.type_name, want.dtype.name))
        if BUILDERS[self.operator].sums and is_float(want.dtype):
            sizes = np.abs(want.astype(np.float64))
            atol *= sizes.max(where=np.isfinite(sizes), initial=1)
        return rtol, atol


def combinations(provider: str, forms: Sequence[str]) -> list[Combination]:
    """What the provider's kernels declare. One that has none decides by `check`, so it is offered everything."""
    if not forms or not set(forms) <= set(FORMS):
        raise InvalidArgument(f"forms is {forms!r}, and must be a list of some of {', '.join(FORMS)}.")
    plugins = _plugins.installed()
    has_kernels = any(plugins.kernels(provider))
    registry = plugins.kernels(provider if has_kernels else HOST_PROVIDER)
    declared: dict[Schema, list[Kernel]] = {}
    for kernel in registry:
        for schema in registry.schemas(kernel):
            declared.setdefault(schema, []).append(kernel)
    transposes = any(kernel.op_type == "Transpose" for kernel in plugins.kernels(provider))
    return [
        Combination(schema, type_name, types, forms, transposes, has_kernels and operator(schema) in BUILDERS)
        for schema in sorted(declared, key=lambda schema: (operator(schema), schema.since_version))
        for type_name, types in _declared_types(schema, declared[schema])
    ]


def _declared_types(schema: Schema, kernels: Sequence[Kernel]) -> Iterator[tuple[str, dict[str, set[str]]]]:
    """Each tensor type of the data, with the types that the other constraints may then have."""
    if operator(schema) not in BUILDERS:
        yield "", {}
        return
    data = data_constraint(schema)
    for type_name in data_types(schema):
        if takers := [kernel for kernel in kernels if type_name in kernel.allowed(schema, data)]:
            yield (
                type_name,
                {name: {each for kernel in takers for each in kernel.allowed(schema, name)} for name in schema.types},
            )
