"""A standalone script for a case: the source that the worker ran, its inputs, and an assertion."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import prod
from textwrap import fill, indent
from typing import TypeVar

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.formulas import MOST_LISTED, formula
from poolfuzz.backends.source.prelude import opening
from poolfuzz.backends.source.program import Parameter, program
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.layout import Layout
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import Operand

T = TypeVar("T")
_AT_EACH_END = 4
_MOST_TERMS = 100  # Python nests a sum, and cannot compile one of thousands
_TO_NUMPY = {"torch": "{}.detach().cpu(){}.numpy()", "jax": "np.asarray({}){}"}


@dataclass(frozen=True)
class Claim:
    """What the script asserts about one result."""

    position: int | None  # among the results; None if there is only one
    dtype: str
    values: Array
    tolerance: Array | None = None  # infinite where any value will do
    layout: Layout | None = None
    options: dict[int, list[int]] | None = None  # for some flat positions, every legal value
    refuted: dict[int, float] | None = None  # an answer that is none of the many legal ones
    signed: bool = False  # whether the signs of zeros count
    whole: bool = True  # if not, it is a storage: its shape is open, and it may be longer
    # Flat positions, among them some that were wrong. A long result is checked only
    # there and at its ends.
    focus: Sequence[int] | None = None


def _spelled(values: Array, dtype: str) -> str:
    if dtype in ("float32", "float16", "bfloat16"):  # no more digits than float32 needs
        shortest = [float(str(value)) for value in values.astype(np.float32).reshape(-1)]
        values = np.reshape(shortest, values.shape)
    text = re.sub(r"\.0\b(?<!-0\.0)", "", repr(values.tolist()))
    return re.sub(r"\b(nan|inf)\b", r"np.\1", text)


def _numbers(values: Array, dtype: str) -> str:
    """A flat list, with long runs of one value written as a product."""
    parts, loose = [], list[str]()
    items = _spelled(values.reshape(-1), dtype)[1:-1].split(", ")
    for item, count in ((item, len(list(run))) for item, run in groupby(items)):
        if count <= 8:
            loose += [item] * count
        else:
            parts += [f"[{', '.join(loose)}]"] * bool(loose) + [f"[{item}] * {count}"]
            loose = []
    parts += [f"[{', '.join(loose)}]"] * bool(loose)
    if len(parts) <= _MOST_TERMS:
        text = " + ".join(parts)
    else:
        text = f"[{', '.join(f'*{part}' for part in parts)}]"
    return fill(text, 96, subsequent_indent="    ", break_on_hyphens=False)


def _input(parameter: Parameter, operand: Operand, storage: Array, framework: str) -> str:
    name, array, shape, before = parameter.name, parameter.array(storage), "", []
    if made := formula(name, operand, storage, prod(parameter.shape), DTYPES[parameter.dtype]):
        numbers, shape, before = name, f".reshape({parameter.shape})", made.lines
        if len(places := made.exceptions):
            exceptions = _numbers(array[places], parameter.dtype)
            before.append(f"{name}[{_numbers(places, 'int64')}] = {exceptions}")
    elif 0 < array.size <= 12:
        numbers = _spelled(array.reshape(parameter.shape), parameter.dtype)
    else:
        numbers, shape = _numbers(array, parameter.dtype), f".reshape({parameter.shape})"
    if framework == "jax":
        tensor = f"jnp.array({numbers}, jnp.{parameter.dtype}){shape}"
    else:
        tensor = f"torch.tensor({numbers}, dtype=torch.{parameter.dtype}){shape}.to(device)"
    return "\n".join([*before, f"{name} = {tensor}"])


def _inputs(backend: Backend, plan: Plan, storages: Sequence[Array]) -> list[str]:
    operands = [operand for call in (plan, *plan.earlier) for operand in call.operands]
    sent = [(p, operand) for p, operand in zip(program(backend, plan).by_operand, operands) if p]
    return [
        _input(*pair, storage, backend.traits.framework) for pair, storage in zip(sent, storages)
    ]


def _sampled(claim: Claim) -> tuple[Claim, list[int]]:
    """The claim about a few of the elements, and their positions."""
    size = claim.values.size
    ends = [*range(_AT_EACH_END), *range(size - _AT_EACH_END, size)]
    places = sorted({*ends, *(claim.focus or ()), *(claim.options or ()), *(claim.refuted or ())})

    def moved(by_place: dict[int, T] | None) -> dict[int, T]:
        return {places.index(place): value for place, value in (by_place or {}).items()}

    fewer = replace(
        claim,
        values=claim.values.reshape(-1)[places],
        tolerance=None if claim.tolerance is None else claim.tolerance.reshape(-1)[places],
        options=moved(claim.options),
        refuted=moved(claim.refuted),
    )
    return fewer, places


def _assertions(backend: Backend, claim: Claim, check: str | None, name: str) -> list[str]:
    is_torch, dtype, shape = (
        backend.traits.framework == "torch",
        DTYPES[claim.dtype],
        claim.values.shape,
    )
    where = "device" if is_torch else "devices()"
    on_device = f"assert {name}.{where} == x.{where}, {name}.{where}"
    if check == "device":
        return [on_device]
    if check == "layout" and claim.layout:
        kept = [dim for dim, size in enumerate(shape) if size > 1]
        strides = f"[{name}.stride(dim) for dim in {kept}], {name}.storage_offset()"
        wanted = [claim.layout.strides[dim] for dim in kept], claim.layout.offset
        return [f"assert ({strides}) == {wanted}, ({name}.stride(), {name}.storage_offset())"]
    if check == "dtype":
        return [
            f"assert {name}.dtype == {'torch' if is_torch else 'jnp'}.{claim.dtype}, {name}.dtype"
        ]
    lines = [f"assert {name}.shape == {shape}, {name}.shape"] * claim.whole
    lines += [on_device] * (
        check is None and backend.traits.has_values
    )  # no check is known to fail
    if check == "shape" and backend.traits.has_values and is_torch and claim.whole:
        # A lazy tensor can report one shape, and deliver another.
        lines.append(f"assert {name}.cpu().shape == {shape}, {name}.cpu().shape")
    if not backend.traits.has_values or check == "shape":
        return lines
    widen = (".double()" if is_torch else ".astype(np.float64)") if dtype.is_float else ""
    lines.append(f"got = {_TO_NUMPY[backend.traits.framework].format(name, widen)}.ravel()")
    lines[-1] += "" if claim.whole else f"[:{claim.values.size}]"
    if claim.focus is not None and claim.values.size > MOST_LISTED:
        claim, places = _sampled(claim)
        lines.append(f"got = got[{_numbers(np.array(places), 'int64')}]  # a sample")
    for place, legal in (claim.options or {}).items():
        lines.append(f"assert got[{place}] in {_numbers(np.array(legal), 'float64')}, got")
    tolerance = np.zeros(1) if claim.tolerance is None else claim.tolerance.reshape(-1)
    lines.append(f"expected = np.array({_numbers(claim.values, 'float64')})")
    if claim.refuted:
        seen = _numbers(np.array(list(claim.refuted.values())), "float64")
        lines.append(f"wrong = np.array_equal(got[{list(claim.refuted)}], {seen}, equal_nan=True)")
        lines.append('assert not wrong, f"no choice among tied elements gives {got}"')
    if not (settled := np.isfinite(tolerance)).any():
        return lines
    if not settled.all():
        lines.append(
            f"settled = {np.flatnonzero(settled).tolist()}  # the rest has several legal answers"
        )
        lines.append("got, expected = got[settled], expected[settled]")
    if not (bounds := tolerance[settled]).any():
        lines.append("np.testing.assert_array_equal(got, expected)")
    else:
        sizable = bounds[bounds > 1e-30]
        if not len(sizable) or bounds.max() <= 4 * sizable.min():
            limit = f"{bounds.max():.3g}"
        else:
            limit = _numbers(np.array([float(f"{bound:.3g}") for bound in bounds]), "float64")
        close = f"np.isclose(got, expected, rtol=0, atol={limit}, equal_nan=True)"
        lines.append(f'assert {close}.all(), f"expected {{expected}}, got {{got}}"')
    if claim.signed:
        lines.append("assert (np.signbit(got) == np.signbit(expected))[expected == 0].all(), got")
    return lines


def _checking(
    backend: Backend,
    plan: Plan,
    call: str,
    claims: Sequence[Claim],
    check: str | None,
    invalid: str | None,
) -> list[str]:
    attempt = ["try:", f"    result = {call}", "except Exception:"]
    if invalid:
        return [
            *attempt[:2],
            "    print(result)  # a lazy backend computes only now",
            attempt[2],
            "    pass",
            "else:",
            f'    raise AssertionError("expected an error: {invalid}")',
        ]
    lines = [f"result = {call}"]
    if plan.may_raise:
        lines = [*attempt, "    result = None  # an error is a right answer too"]
    checks = []
    for claim in claims:
        name = "result" if claim.position is None else f"result[{claim.position}]"
        checks += _assertions(backend, claim, check, name)
    if plan.may_raise and checks:
        return [*lines, "if result is not None:", indent("\n".join(checks), "    ")]
    return lines + checks


def script(
    backend: Backend,
    plan: Plan,
    storages: Sequence[Array],
    claims: Sequence[Claim],
    *,
    device: str,
    heading: str,
    setting: str = "",
    check: str | None,
    earlier: Sequence[tuple[Plan, Sequence[Array]]] = (),
    invalid: str | None = None,
    watches_inputs: bool = False,
    repeats: int = 1,
    patience: float | None = None,
    preload: str = "",
    as_test: bool = False,
) -> str:
    """With `watches_inputs` they must keep their values. `patience` limits a hang."""
    made = program(backend, plan)
    imports, setup = opening(backend, device)
    names = [parameter.name for parameter in made.parameters]
    body = _inputs(backend, plan, storages)
    kept = ", ".join(each.name for each in made.parameters if not each.is_written)
    watches_inputs &= bool(kept)
    if patience:
        imports = "import faulthandler\n" + imports
        body.append(f"faulthandler.dump_traceback_later({patience:g}, exit=True)")
    if watches_inputs:
        body.append(f"before = [t.cpu().clone() for t in [{kept}]]")
    body += _checking(backend, plan, f"run({', '.join(names)})", claims, check, invalid)
    if watches_inputs:
        body.append(f"after = [t.detach().cpu() for t in [{kept}]]")
        body.append("torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)")
    body += ["faulthandler.cancel_dump_traceback_later()"] * bool(patience)
    main = "\n".join(body)
    if repeats > 1:
        main = f"for _ in range({repeats}):  # it does not fail every time\n{indent(main, '    ')}"
    if as_test:
        main = f"\ndef test_{plan.case.steps[-1].op.lower().strip('_')}():\n{indent(main, '    ')}"
    first = "".join(_earlier_call(backend, *call) for call in earlier)
    if "np." in first + main and "import numpy as np" not in imports:
        imports = "import numpy as np\n" + imports
    rest = setup.partition("\n")[2]
    if backend.traits.framework == "jax" or re.match(r"\s*device = (?!.*\bdevice\b)", rest):
        setup = rest  # nothing reads the device's name
    settings = backend.environment(device).items()
    environment = "".join(f"os.environ[{json.dumps(k)}] = {json.dumps(v)}\n" for k, v in settings)
    head = f"import os\n{environment}" if environment else ""
    if preload and device.partition(":")[0] not in ("cpu", "cuda", "tpu"):  # it brings the device
        file = f'os.path.expanduser(os.getenv("POOLFUZZ_PRELOAD", {preload!a}))'
        imports += f"import os, runpy\npreloaded = runpy.run_path({file})\n"
    elif preload:
        head = _comment(f"Found with --preload {os.path.basename(preload)}") + head
    head = _comment(heading) + _comment(setting) * bool(setting) + head
    return f"{head}{imports}\n{setup}\n{first}{made.source}\n{main}\n"


def _earlier_call(backend: Backend, plan: Plan, storages: Sequence[Array]) -> str:
    made = program(backend, plan)
    inputs = _inputs(backend, plan, storages)
    call = f"print(run({', '.join(p.name for p in made.parameters)}))  # the fault needs this first"
    return "\n".join([made.source, *inputs, call]) + "\n\n"


def _comment(text: str) -> str:
    """One inert line, whatever the text held."""
    return f"# {re.sub('[^ -~]|coding[:=]', ' ', text)}\n"
