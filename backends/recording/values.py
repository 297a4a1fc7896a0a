"""Chooses which of a call's values are kept for testing, and reads them.

A loop makes one call on ever new values, and they cannot all be tested. Those of the first round
are kept, those of the first few rounds if they are small, and later ones if they fall in a new
bucket: with NaN or an infinity, constant, of another sign, or much larger or smaller.
"""

from __future__ import annotations

import base64
import ctypes
import hashlib
import importlib
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

UNREADABLE = "unreadable"  # in place of the digest of a tensor's values
MOST_ELEMENTS = 2**26  # no case holds a larger tensor
EARLY_ROUNDS, EARLY_ELEMENTS = 16, 2**18  # a call's first values are kept up to both of these
LARGE, PROBES = 2**20, 4096  # a large tensor is read again only if it seems to have changed
BITS_IN_A_BUCKET = 8  # magnitudes that are 2^8 apart fall in two buckets


@dataclass
class _Reading:
    """What is known of one tensor's values, for as long as its stamp stays the same."""

    stamp: Hashable  # None if it is to be read each time
    bucket: Hashable
    digest: str | None = None


@dataclass
class _Kept:
    """The values of one call so far."""

    buckets: set[Hashable] = field(default_factory=set)
    digests: set[Hashable] = field(default_factory=set)


class Sampler:
    """Reads the values of calls' tensors, and sends those that are kept through `tell`."""

    def __init__(self, torch: Any, tell: Callable[[dict[str, Any]], None]) -> None:
        self._torch, self._tell = torch, tell
        self._readings = importlib.import_module("torch.utils.weak").WeakIdKeyDictionary()
        self._calls: dict[Hashable, _Kept] = {}
        self._told: set[str] = set()

    def sample(self, call: Hashable, tensors: list[Any]) -> list[str | None] | None:
        """Returns a digest of each tensor's values, or None if this round's are not kept.

        The bytes behind a digest are told once. A tensor without values, such as a meta tensor,
        has None for a digest.
        """
        kept, torch = self._calls.setdefault(call, _Kept()), self._torch
        # What is computed here must join no graph and no transform of the program's.
        with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
            buckets = tuple(self._reading(tensor).bucket for tensor in tensors)
            rounds = len(kept.digests) + 1
            elements = rounds * sum(tensor.numel() for tensor in tensors)
            if buckets in kept.buckets and (rounds > EARLY_ROUNDS or elements > EARLY_ELEMENTS):
                return None
            digests = [self._digest(tensor) for tensor in tensors]
        if tuple(digests) in kept.digests:
            return None
        kept.buckets.add(buckets)
        kept.digests.add(tuple(digests))
        return digests

    def forget(self, tensor: Any) -> None:
        self._readings.pop(tensor, None)

    def _reading(self, tensor: Any) -> _Reading:
        """Returns what is known of a tensor's values, having read them if they may have changed."""
        reading: _Reading | None = self._readings.get(tensor)
        try:
            if (numbers := self._numbers(tensor)) is None:
                reading = _Reading(None, None)
            else:
                stamp = self._stamp(numbers)
                if stamp is None or reading is None or reading.stamp != stamp:
                    reading = _Reading(stamp, _bucket_of(numbers))
        except (RuntimeError, TypeError):
            reading = _Reading(None, UNREADABLE, UNREADABLE)
        self._readings[tensor] = reading
        return reading

    def _stamp(self, numbers: Any) -> Hashable:
        """Tells cheaply that a data set, which is indexed thousands of times, has not changed.

        A write through NumPy or `.data` does not count towards the version, hence the probes.
        """
        if numbers.numel() <= LARGE or numbers.is_inference():
            return None
        step = numbers.numel() // PROBES | 1  # odd, or the probes could all lie in one column
        return numbers._version, _bytes_of(self._torch, numbers.reshape(-1)[::step])

    def _digest(self, tensor: Any) -> str | None:
        """Returns the digest of a tensor that `_reading` has seen, and tells its bytes if new."""
        reading: _Reading = self._readings[tensor]
        if reading.digest is None and reading.bucket is not None:
            data = _bytes_of(self._torch, self._numbers(tensor))
            reading.digest = digest = hashlib.sha256(data).hexdigest()
            if digest not in self._told:
                self._told.add(digest)
                self._tell({"digest": digest, "bytes": base64.b64encode(data).decode()})
        return reading.digest

    def _numbers(self, tensor: Any) -> Any:
        """A plain tensor with the same values, or None if it has none that a case could hold."""
        torch, functorch = self._torch, self._torch._C._functorch
        while functorch.is_functorch_wrapped_tensor(tensor):
            inner = functorch.get_unwrapped(tensor)
            if functorch.is_batchedtensor(tensor):  # a case describes one entry of vmap's batch
                inner = inner.select(functorch.maybe_get_bdim(tensor), 0)
            tensor = inner
        is_fake = tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor)
        is_number = not tensor.is_complex() and tensor.dtype != torch.bool
        if is_fake or not is_number or not 0 < tensor.numel() <= MOST_ELEMENTS:
            return None
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            raise TypeError("a subclass that computes for itself may have no storage")
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("to read a value would spoil the CUDA graph")
        tensor = tensor.detach()
        if tensor.is_quantized:
            return tensor.dequantize()
        return tensor.to_dense() if tensor.is_mkldnn else tensor


def _bytes_of(torch: Any, numbers: Any) -> bytes:
    """Returns the elements in row-major order. bfloat16 is widened, since NumPy lacks it."""
    numbers = numbers.cpu().resolve_neg().contiguous()
    if numbers.dtype == torch.bfloat16:
        numbers = numbers.float()
    return ctypes.string_at(numbers.data_ptr(), numbers.numel() * numbers.element_size())


def _bucket_of(numbers: Any) -> Hashable:
    """Returns a coarse summary of the values. Tensors with the same one count as alike."""
    least, most = numbers.min().item(), numbers.max().item()
    if math.isnan(most):
        share_in_quarters = 4 * int(numbers.isnan().sum()) // numbers.numel()
        return "NaN", share_in_quarters, bool(numbers.isinf().any())
    return _magnitude(least), _magnitude(most), least == most


def _magnitude(number: float) -> Hashable:
    if not number or math.isinf(number):
        return number
    return number > 0, round(math.log2(abs(number)) / BITS_IN_A_BUCKET)
