"""The checks that compare what a backend did with what it must do, in a fixed order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.cases.model.case import jsonable
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.layout import Layout
from poolfuzz.oracles.expectation import Expectation, Oracle
from poolfuzz.oracles.tolerance import Value

ELEMENTS_KEPT = 96  # in the excerpt of a mismatch


class Output(NamedTuple):
    """One result, as the backend reported it. None stands for what it does not have."""

    shape: tuple[int, ...] | None
    dtype: str | None
    values: Array | None = None
    device: str | None = None
    strides: tuple[int, ...] | None = None
    offset: int = 0


class Observation(NamedTuple):
    """What a backend did with one input.

    For each call, `outputs` has its results and then the inputs that it writes to. The case's own
    call comes first, and the earlier calls follow.
    """

    outputs: Sequence[Output] = ()
    error: str | None = None
    overwritten: int | None = None  # the first operand whose storage changed


@dataclass(frozen=True)
class Mismatch:
    """One way in which a result is wrong: the check that it fails, and a sentence about it."""

    check: str
    detail: str
    output: int = 0  # the position of the wrong output, or of the overwritten operand
    # For reports: "shape", and a run of "expected" and "observed" from the flat position "start",
    # with "wrong" marking the elements that differ.
    excerpt: dict[str, Any] = field(default_factory=dict)
    diagnostics: str = ""  # the whole text of an error

    def __str__(self) -> str:
        return f"{self.check}: {self.detail}"


def judge(
    oracle: Oracle, expected: Expectation, observed: Observation, device: str | None = None
) -> Mismatch | None:
    """Returns the first check that the observation fails, or None if it is legal.

    Whether the backend should have raised is checked first. Then each result is checked for its
    dtype, shape, device, values and layout, and last come the inputs that the program could have
    changed. Results must be on `device`, if that is given.
    """
    if observed.error is not None:
        if expected.invalid or oracle.may_raise:
            return None
        # A result on another device may be the reason that its copy to the host failed.
        for position, output in enumerate(observed.outputs):
            if device is not None and output.device not in (device, None):
                return Mismatch("device", f"expected {device}, got {output.device}", position)
        first_paragraph = " ".join(observed.error.strip().split("\n\n")[0].split())
        return Mismatch("rejects-valid", first_paragraph[:240], diagnostics=observed.error)
    if expected.invalid:
        return Mismatch("accepts-invalid", f"expected an error ({expected.invalid}), got a result")
    outputs, calls = observed.outputs, [expected, *expected.earlier]
    if len(outputs) != (count := sum(call.outputs for call in calls)):
        bases = count - sum(len(call.results) for call in calls)
        return Mismatch("shape", f"expected {count - bases} results, got {len(outputs) - bases}")
    start = 0
    with np.errstate(all="ignore"):
        for number, (call_oracle, call) in enumerate(zip((oracle, *oracle.earlier), calls)):
            call_outputs = outputs[start : start + call.outputs]
            if mismatch := _check_call(call_oracle, call, call_outputs, device):
                return _of_earlier_call(mismatch, number, start) if number else mismatch
            start += call.outputs
    if observed.overwritten is not None:
        return Mismatch("aliasing", "an input was overwritten", observed.overwritten)
    return None


def _of_earlier_call(mismatch: Mismatch, number: int, start: int) -> Mismatch:
    """Rewords a mismatch of the earlier call `number`, whose outputs begin at `start`."""
    position = start + mismatch.output
    excerpt = {**mismatch.excerpt, "output": position} if mismatch.excerpt else {}
    detail = f"in earlier call {number}, {mismatch.detail}"
    return Mismatch(mismatch.check, detail, position, excerpt)


def _check_call(
    oracle: Oracle, expected: Expectation, outputs: Sequence[Output], device: str | None
) -> Mismatch | None:
    """Checks one call's results, and then the storages of the inputs that it writes to."""
    for position, output in enumerate(outputs[: len(expected.results)]):
        if mismatch := _check_output(oracle, expected, position, output, device):
            return mismatch
    for position, (name, base) in enumerate(expected.bases.items(), len(expected.results)):
        if (after := outputs[position].values) is None:
            continue
        tensor, length = oracle.plan.case.named_inputs[name], len(base.data)
        if after.size < length:
            return Mismatch("aliasing", f"the input {name} has shrunk", position)
        is_whole = tensor.layout.is_plain and tensor.layout.size == length
        shape = tensor.shape if is_whole else (length,)
        after = after.reshape(-1)[:length].reshape(shape)
        wanted = base.reshaped(shape)
        if mismatch := _check_values("aliasing", wanted, after, position, tensor.dtype):
            return mismatch
    return None


def _check_output(
    oracle: Oracle, expected: Expectation, position: int, output: Output, device: str | None
) -> Mismatch | None:
    value = expected.results[position]
    dtype, shape = oracle.dtypes[position], value.data.shape
    may_widen = "autocast" in oracle.plan.case.modes and DTYPES[dtype].is_half
    if output.dtype not in (dtype, None, "float32" if may_widen else dtype):
        return Mismatch("dtype", f"expected {dtype}, got {output.dtype}", position)
    if output.shape != shape:
        got = "no shape" if output.shape is None else str(list(output.shape)).replace("-1", "?")
        return Mismatch("shape", f"expected {list(shape)}, got {got}", position)
    if device is not None and output.device not in (device, None):
        return Mismatch("device", f"expected {device}, got {output.device}", position)
    if output.values is not None:
        if oracle.only_copies and DTYPES[dtype].is_float and not output.values.all():
            value = _with_signed_zeros(value, expected.storages[0])
        check = oracle.checks[position]
        if mismatch := _check_values(check, value, output.values, position, dtype):
            return mismatch
    if output.strides is not None and (layout := oracle.layouts[position]):
        return _check_layout(layout, output, position, oracle.plan.stages[-1].aliases)
    return None


def _with_signed_zeros(value: Value, storage: Array) -> Value:
    """Returns `value`, which now also demands that a zero has the sign of those in `storage`."""
    signs = np.signbit(storage[storage == 0])
    if value.legal is not None or (signs.any() and not signs.all()):
        return value  # zeros of both signs tie
    negative = bool(signs.any())
    return Value(
        value.data,
        legal=lambda seen: value.accepts(seen) & ((seen != 0) | (np.signbit(seen) == negative)),
    )


def _check_values(
    check: str, value: Value, observed: Array, position: int, dtype: str
) -> Mismatch | None:
    """Returns a mismatch named `check`, with an excerpt around the first wrong element, or None."""
    observed = observed.astype(DTYPES[dtype].wide, copy=False)
    accepted = value.accepts(observed)
    if accepted.all():
        return None
    wrong = np.flatnonzero(~accepted)
    first, shape = int(wrong[0]), observed.shape
    start = 0 if first < ELEMENTS_KEPT else first - first % min(shape[-1], ELEMENTS_KEPT)
    kept = slice(start, start + ELEMENTS_KEPT)
    wanted, got = value.data.reshape(-1), observed.reshape(-1)
    place = [int(i) for i in np.unravel_index(first, shape)]
    detail = (
        f"at {place}: expected {_number(wanted[first], dtype)}, got {_number(got[first], dtype)}"
        f" ({len(wrong)} of {observed.size} differ)"
    )
    excerpt = {
        "shape": list(shape),
        "output": position,
        "start": start,
        "expected": jsonable(wanted[kept]),
        "observed": jsonable(got[kept]),
        "wrong": jsonable(~accepted.reshape(-1)[kept]),
    }
    return Mismatch(check, detail, position, excerpt)


def _number(value: Any, dtype: str) -> str:
    if not DTYPES[dtype].is_float or dtype == "float64":
        return str(value)
    return str(float(f"{value:.8g}"))


def _check_layout(layout: Layout, output: Output, position: int, is_view: bool) -> Mismatch | None:
    """Checks the strides, and for a view also the offset."""
    assert output.strides is not None
    if not layout.has_strides_like(output.strides):
        detail = f"expected strides {list(layout.strides)}, got {list(output.strides)}"
        return Mismatch("layout", detail, position)
    if is_view and layout.size and output.offset != layout.offset:
        return Mismatch("layout", f"expected offset {layout.offset}, got {output.offset}", position)
    return None
