"""Judges a backend's results by their distance from float64, beside eager PyTorch's own."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import Array

TIMES_EAGER = 4  # a backend may be this many times as far from float64 as eager is
TIMES_NUDGED = 2  # or as a run in which the close decisions have fallen the other way
# Eager may be exact by luck, and runtimes approximate functions such as erf. So this share of a
# result's size is always allowed: 64 roundings of float32, and two of a 16-bit float.
FLOORS = {"float64": 2.0**-40, "float32": 2.0**-17, "float16": 2.0**-9, "bfloat16": 2.0**-6}
LEAST_MASK = 1e4  # attention masks are -1e4, -1e9 or the dtype's lowest number
BLIND_SHARE = 0.25  # an allowance beyond this share of a result's size would pass anything


class Result(NamedTuple):
    dtype: str
    array: Array

    @classmethod
    def unpacked(cls, packed: Sequence[Any]) -> "Result":
        dtype, shape, carrier, data = packed
        return cls(dtype, np.frombuffer(data, carrier).reshape(shape))


Run = Sequence[Sequence[Result]]  # for each call, its results


class Difference(NamedTuple):
    """One result that is too far off. Its words give no value of the user's."""

    call: int
    position: int  # among the call's results
    words: str  # they complete "the result ..."
    share: float = inf  # the largest error, as a share of the largest value
    tolerance: float = 0.0  # a distance from eager that a right result keeps, and this one does not


class _Error(NamedTuple):
    largest: float
    typical: float  # the root of the mean square


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _size(values: Array) -> _Error:
    """Returns the magnitudes of these values. Any that is not finite makes them infinite."""
    sizes = np.nan_to_num(np.abs(values), nan=inf, posinf=inf)
    largest = float(sizes.max(initial=0))
    if not 0 < largest < inf:
        return _Error(largest, largest)
    return _Error(largest, largest * float(np.sqrt(np.mean(np.square(sizes / largest)))))


def _error(got: Array, exact: Array, settled: Array) -> _Error:
    """Returns the distance between two results, over the `settled` elements.

    Integers are indices or labels, of which a near one is no better than a far one. So they are
    apart by 1 or by 0.
    """
    if got.shape != exact.shape:
        return _Error(inf, inf)
    if exact.dtype.kind not in "fc":
        return _size((got != exact).astype(np.float64))
    is_same = (got == exact) | (np.isnan(got) & np.isnan(exact))
    return _size(np.where(is_same, 0, _wide(got) - exact)[settled])


class Comparison:
    """What a backend's run is held to. `eager` and `exact` are the reference's two runs."""

    def __init__(self, eager: Run, exact: Run, gradients: int) -> None:
        """The last `gradients` results of each call are gradients."""
        self.eager, self.exact, self._gradients = eager, exact, gradients
        self.nudged: Sequence[Run] = ()

    def differences(self, run: Run, least_share: float = 0.0) -> Iterator[Difference]:
        """Yields each result that is too far off, and by more than `least_share` of its size."""
        for call, (results, expected) in enumerate(zip(run, self.eager)):
            if len(results) > len(expected):
                yield Difference(call, 0, f"is one of {len(results)}, and not of {len(expected)}")
            for position, (got, eager) in enumerate(zip(results, expected)):
                if got.array.shape != eager.array.shape:
                    shapes = f"{list(got.array.shape)}, and not {list(eager.array.shape)}"
                    yield Difference(call, position, f"has the shape {shapes}")
                elif got.dtype != eager.dtype and eager.dtype in FLOORS:
                    yield Difference(call, position, f"is {got.dtype}, and not {eager.dtype}")
                elif difference := self._of_values(got.array, call, position, least_share):
                    yield difference

    def _settled(self, call: int, position: int) -> Array:
        """Marks the elements on which the two references agree as to NaN and the infinities."""
        eager, exact = self.eager[call][position].array, self.exact[call][position].array
        is_same = (eager == exact) | (np.isnan(eager) & np.isnan(exact))
        return np.asarray(is_same | (np.isfinite(eager) & np.isfinite(exact)))

    def _counted(self, got: Array, call: int, position: int) -> Array:
        """Marks the settled elements, but for masks that the backend has right.

        Their size would otherwise excuse any error in the other elements.
        """
        eager = self.eager[call][position].array
        sizes = np.abs(_wide(eager))
        is_right = got == eager
        largest_wrong = sizes[~is_right & np.isfinite(sizes)].max(initial=0)
        is_mask = is_right & (sizes >= 0.99 * LEAST_MASK) & (sizes > 100 * largest_wrong)
        return np.asarray(self._settled(call, position) & ~is_mask)

    def _scale(self, call: int, position: int, counted: Array) -> _Error:
        """Returns the size of a result, of which a share is always allowed as error.

        A gradient may cancel out to mere rounding, as a bias's does before a batch norm. So it has
        at least the largest one's size, or a part of that in 16 bits, where the share is large.
        """

        def size(array: Array) -> _Error:
            return _size(_wide(array[np.isfinite(array)]))

        results = self.exact[call]
        sizes = [size(results[position].array[counted])]
        if position >= len(results) - self._gradients:
            is_narrow = FLOORS.get(self.eager[call][position].dtype, 0) > FLOORS["float32"]
            part = 1 / 16 if is_narrow else 1
            peers = (size(each.array) for each in results[-self._gradients :])
            sizes += [_Error(part * each.largest, part * each.typical) for each in peers]
        return _Error(*map(max, zip(*sizes)))

    def _allowed(self, call: int, position: int, counted: Array) -> _Error:
        """Returns the error that eager's own run and the nudged ones excuse."""
        exact = self.exact[call][position].array
        runs = [(TIMES_EAGER, self.eager), *((TIMES_NUDGED, run) for run in self.nudged)]
        bounds = [
            [times * each for each in _error(run[call][position].array, exact, counted)]
            for times, run in runs
            if call < len(run)
        ]
        return _Error(*map(max, zip(*bounds)))

    def _of_values(self, got: Array, call: int, position: int, least: float) -> Difference | None:
        eager, exact = self.eager[call][position], self.exact[call][position].array
        if eager.array.shape != exact.shape or np.array_equal(got, eager.array, equal_nan=True):
            return None
        is_float = exact.dtype.kind in "fc"
        floor = max(FLOORS.get(eager.dtype, FLOORS["float32"]), least) if is_float else 0
        settled = self._counted(got, call, position)
        scale, error = self._scale(call, position, settled), _error(got, exact, settled)
        excused = self._allowed(call, position, settled)
        allowed = _Error(*(each + floor * size for each, size in zip(excused, scale)))
        if error.largest <= allowed.largest and error.typical <= allowed.typical:
            return None
        if not is_float:
            return Difference(call, position, f"differs in {np.sum(got != exact)} of {got.size}")
        if error.largest == inf:
            return Difference(call, position, "has NaN or an infinity in other places than eager's")
        own = _error(eager.array, exact, settled).largest
        share, own_share = (each / (scale.largest or 1) for each in (error.largest, own))
        words = f"is off by {share:.2g} of its largest value, and eager's by {own_share:.2g}"
        tolerance = min(allowed.largest + own, _error(got, _wide(eager.array), settled).largest / 2)
        return Difference(call, position, words, share, tolerance)

    def is_blind(self, run: Run) -> bool:
        """Whether some output passed only because eager's own is nowhere near float64."""
        for call, results in enumerate(run):
            for position, got in enumerate(results[: len(results) - self._gradients]):
                eager, exact = self.eager[call][position], self.exact[call][position].array
                if eager.dtype not in FLOORS or np.array_equal(
                    got.array, eager.array, equal_nan=True
                ):
                    continue
                if eager.array.shape != exact.shape:
                    return True
                settled = self._settled(call, position)
                if np.mean(~settled) > BLIND_SHARE:
                    return True
                scale = self._scale(call, position, settled)
                apart = _error(got.array, _wide(eager.array), settled).typical
                own = _error(eager.array, exact, settled).typical
                if min(apart, own) * TIMES_EAGER > BLIND_SHARE * scale.typical:
                    return True
        return False
