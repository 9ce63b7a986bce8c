"""Turning named checks into a class of tests for pytest."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import pytest

from opdock._tools.testing.comparing import Tolerance
from opdock._tools.testing.subject import Declined, Subject
from opdock.errors import InvalidArgument, OpdockError

_MOST = 2 / 3
_MOST_REASONS = 20

_Value = TypeVar("_Value")


class Check(Protocol):
    """One test. Both methods raise `Declined` if the provider does not take it."""

    @property
    def name(self) -> str: ...

    @property
    def operator(self) -> str: ...

    @property
    def is_declared(self) -> bool:
        """Whether the provider has said that it takes this, so that it need not be asked before the test is listed."""

    def offer(self, subject: Subject) -> None: ...

    def run(self, subject: Subject, tolerance: Tolerance | None) -> None: ...


def make_suite(
    checks: Sequence[Check],
    subject: Subject,
    expected_failures: Mapping[str, str],
    tolerances: Mapping[str, Tolerance],
    at_least: int,
    only: str | None,
    sample: int | None,
) -> type:
    for pattern in (*expected_failures, *tolerances, *filter(None, [only])):
        if not any(re.fullmatch(pattern, check.name) for check in checks):
            raise InvalidArgument(f"The pattern {pattern!r} matches no test. A name reads like {checks[0].name!r}.")
    offered = _sampled([check for check in checks if only is None or re.fullmatch(only, check.name)], sample)
    # Asking costs milliseconds a test in each process that collects, which is wasted on one that must take most.
    asked = {check.name for check in offered if not check.is_declared and at_least < _MOST * len(offered)}
    refusals = {each.name: reason for each in offered if each.name in asked and (reason := _refusal(each, subject))}
    chosen = [check for check in offered if check.name not in refusals]
    taken: dict[str, bool] = {}

    def parameter(check: Check) -> Any:
        reason = first_match(expected_failures, check.name)
        marks = [] if reason is None else [pytest.mark.xfail(reason=reason, strict=True)]
        return pytest.param(check, id=check.name, marks=marks)

    def is_taken(check: Check) -> bool:
        if check.name not in taken and check.name not in asked:  # it was deselected, or another process ran it
            return _refusal(check, subject) is None
        return taken.get(check.name, True)

    class Suite:
        @pytest.fixture(autouse=True)
        def _no_providers_in_front(self, monkeypatch: pytest.MonkeyPatch) -> None:
            monkeypatch.delenv("OPDOCK_PROVIDERS", raising=False)

        @pytest.mark.parametrize("check", [parameter(check) for check in chosen])
        def test(self, check: Check) -> None:
            taken[check.name] = True
            try:
                check.run(subject, first_match(tolerances, check.name))
            except Declined as reason:
                taken[check.name] = False
                pytest.skip(str(reason))

        def test_enough_are_taken(self) -> None:
            count = 0
            for check in chosen:
                if count < at_least and first_match(expected_failures, check.name) is None:
                    count += is_taken(check)
            if count < at_least:
                pytest.fail(f"{subject.name} takes {count} of {len(offered)} tests, and must take {at_least}.")

        if refusals:

            def test_declined(self) -> None:
                reasons = Counter(refusals.values()).most_common(_MOST_REASONS)
                listed = "".join(f"\n  {count} times: {reason}" for reason, count in reasons)
                pytest.skip(f"{subject.name} declines {len(refusals)} of {len(offered)} tests. Most often:{listed}")

    return Suite


def _refusal(check: Check, subject: Subject) -> str | None:
    try:
        check.offer(subject)
    except Declined as reason:
        return str(reason)
    except OpdockError:
        pass  # the test reports it, where an error here would stop all the others
    return None


def first_match(table: Mapping[str, _Value], name: str) -> _Value | None:
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, name)), None)


def _sampled(checks: Sequence[Check], count: int | None) -> list[Check]:
    """The same ones on every machine. Each operator gets a turn before any gets another."""
    turns: Counter[str] = Counter()
    turn_of = {}
    for check in sorted(checks, key=lambda check: zlib.crc32(check.name.encode())):
        turn_of[check.name] = turns[check.operator]
        turns[check.operator] += 1
    kept = set(sorted(turn_of, key=turn_of.__getitem__)[:count])
    return [check for check in checks if check.name in kept]
