"""A standalone script for a case: the source that the worker ran, its inputs, and an assertion."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from math import prod
from textwrap import fill, indent

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.formulas import MOST_LISTED, formula
from poolfuzz.backends.source.modules import builds_modules
from poolfuzz.backends.source.prelude import opening
from poolfuzz.backends.source.program import Parameter, Program, program
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.layout import Layout
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import Operand

_AT_EACH_END = 4  # elements of a long result that are always checked
_LONGEST_RUN = 8  # of one value that is written out, and not as a product
_MOST_TERMS = 100  # Python nests a sum, and cannot compile one of thousands


@dataclass(frozen=True)
class Claim:
    """What the script asserts about one result."""

    position: int | None  # among the results; None if there is only one
    dtype: str
    values: Array
    tolerance: Array | None = None  # infinite where any value will do
    layout: Layout | None = None
    options: dict[int, list[int]] | None = None  # for some flat positions, every legal value
    refuted: dict[int, float] | None = None  # for some flat positions, a value known to be wrong
    signed: bool = False  # whether the signs of zeros count
    whole: bool = True  # if not, it is a storage: its shape is open, and it may be longer
    # Flat positions, among them some that were wrong. A long result is checked only
    # there and at its ends.
    focus: Sequence[int] | None = None
    seen_error: float = 0.0  # the largest of a wrong element, if that is known


def _spelled(values: Array, dtype: str) -> str:
    """Returns the source of the values as nested lists, with as few digits as keep them exact."""
    if dtype in ("float32", "float16", "bfloat16"):  # no more digits than float32 needs
        shortest = [float(str(value)) for value in values.astype(np.float32).reshape(-1)]
        values = np.reshape(shortest, values.shape)
    text = re.sub(r"\.0\b(?<!-0\.0)", "", repr(values.tolist()))
    return re.sub(r"\b(nan|inf)\b", r"np.\1", text)


def _numbers(values: Array, dtype: str) -> str:
    """Returns the source of a flat list, with long runs as products: `[1, 2] + [0] * 30`."""
    items = _spelled(values.reshape(-1), dtype)[1:-1].split(", ")
    runs = [list(run) for _, run in groupby(items)]
    parts = []
    for is_long, group in groupby(runs, key=lambda run: len(run) > _LONGEST_RUN):
        if is_long:
            parts += [f"[{run[0]}] * {len(run)}" for run in group]
        else:
            parts.append(f"[{', '.join(chain.from_iterable(group))}]")
    if len(parts) <= _MOST_TERMS:
        text = " + ".join(parts)
    else:
        text = f"[{', '.join(f'*{part}' for part in parts)}]"
    return fill(text, 96, subsequent_indent="    ", break_on_hyphens=False)


def _input(parameter: Parameter, operand: Operand, storage: Array, framework: str) -> str:
    """Returns the source that makes one parameter: by a formula if one fits, else from a list."""
    name, dtype, array = parameter.name, parameter.dtype, parameter.array(storage)
    lines: list[str] = []
    reshape = f".reshape({parameter.shape})"
    if computed := formula(name, operand, storage, prod(parameter.shape), DTYPES[dtype]):
        numbers = name
        lines += computed.lines
        if len(places := computed.exceptions):
            lines.append(f"{name}[{_numbers(places, 'int64')}] = {_numbers(array[places], dtype)}")
    elif 0 < array.size <= 12:
        numbers = _spelled(array.reshape(parameter.shape), dtype)
        reshape = ""  # the nested list has the shape
    else:
        numbers = _numbers(array, dtype)
    if framework == "jax":
        tensor = f"jnp.array({numbers}, jnp.{dtype}){reshape}"
    else:
        tensor = f"torch.tensor({numbers}, dtype=torch.{dtype}){reshape}.to(device)"
    return "\n".join([*lines, f"{name} = {tensor}"])


def _inputs(backend: Backend, plan: Plan, code: Program, storages: Sequence[Array]) -> list[str]:
    """Returns the source that makes each parameter of `run`. `storages` has one for each."""
    operands = [operand for call in (plan, *plan.earlier) for operand in call.operands]
    sent = [operand for parameter, operand in zip(code.by_operand, operands) if parameter]
    framework = backend.traits.framework
    return [_input(*parts, framework) for parts in zip(code.parameters, sent, storages)]


def _sampled(claim: Claim) -> tuple[Claim, list[int]]:
    """Returns the claim cut down to its ends and the positions that matter, and those positions."""
    size = claim.values.size
    ends = [*range(_AT_EACH_END), *range(size - _AT_EACH_END, size)]
    places = sorted({*ends, *(claim.focus or ()), *(claim.options or ()), *(claim.refuted or ())})

    fewer = replace(
        claim,
        values=claim.values.reshape(-1)[places],
        tolerance=None if claim.tolerance is None else claim.tolerance.reshape(-1)[places],
        options={places.index(at): legal for at, legal in (claim.options or {}).items()},
        refuted={places.index(at): wrong for at, wrong in (claim.refuted or {}).items()},
    )
    return fewer, places


def _assertions(backend: Backend, claim: Claim, check: str | None, name: str) -> list[str]:
    """Returns the assertions on the result `name` that fail as long as `check` does.

    If `check` is None, no failure is known, and they cover the shape, device and values.
    """
    is_torch = backend.traits.framework == "torch"
    shape = claim.values.shape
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
        module = "torch" if is_torch else "jnp"
        return [f"assert {name}.dtype == {module}.{claim.dtype}, {name}.dtype"]
    lines = [f"assert {name}.shape == {shape}, {name}.shape"] if claim.whole else []
    if not backend.traits.has_values:
        return lines
    if check == "shape":
        if is_torch and claim.whole:  # a lazy tensor can report one shape, and deliver another
            lines.append(f"assert {name}.cpu().shape == {shape}, {name}.cpu().shape")
        return lines
    if check is None:
        lines.append(on_device)
    return [*lines, f"got = {_flattened(claim, name, is_torch)}", *_value_assertions(claim)]


def _flattened(claim: Claim, name: str, is_torch: bool) -> str:
    """Returns an expression for the result `name` as a flat NumPy array, with floats widened."""
    if DTYPES[claim.dtype].is_float:
        on_torch, on_jax = ".double().numpy()", ".astype(np.float64)"
    else:
        on_torch, on_jax = ".numpy()", ""
    array = f"{name}.detach().cpu(){on_torch}" if is_torch else f"np.asarray({name}){on_jax}"
    return f"{array}.ravel()" if claim.whole else f"{array}.ravel()[:{claim.values.size}]"


def _value_assertions(claim: Claim) -> list[str]:
    """Returns the statements that compare the flat array `got` with the claim."""
    lines = []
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
        places = np.flatnonzero(settled).tolist()
        lines.append(f"settled = {places}  # the rest has several legal answers")
        lines.append("got, expected = got[settled], expected[settled]")
    if not (bounds := tolerance[settled]).any():
        lines.append("np.testing.assert_array_equal(got, expected)")
    else:
        # A list is hard to read, so one number stands for similar bounds if it hides no error.
        sizable = bounds[bounds > 1e-30]
        are_similar = not len(sizable) or bounds.max() <= 4 * sizable.min()
        hides_no_error = claim.seen_error > 2 * bounds.max() or bounds.min() == bounds.max()
        if are_similar and hides_no_error:
            limit = f"{bounds.max():.3g}"
        else:
            limit = _numbers(np.array([float(f"{bound:.3g}") for bound in bounds]), "float64")
        close = f"np.isclose(got, expected, rtol=0, atol={limit}, equal_nan=True)"
        lines.append(f'assert {close}.all(), f"expected {{expected}}, got {{got}}"')
    if claim.signed:
        lines.append("assert (np.signbit(got) == np.signbit(expected))[expected == 0].all(), got")
    return lines


def _expecting_error(before: str, call: str, reason: str) -> list[str]:
    """Returns statements that fail unless the call, which is invalid for `reason`, raises.

    The error may also come from the statements `before` it.
    """
    attempt = f"{before}result = {call}\nprint(result)  # a lazy backend computes only now"
    return [
        f"try:\n{indent(attempt, '    ')}",
        "except Exception:\n    pass",
        f'else:\n    raise AssertionError("expected an error: {reason}")',
    ]


def _checking(
    backend: Backend, plan: Plan, call: str, claims: Sequence[Claim], check: str | None
) -> list[str]:
    """Returns statements that make a valid call, and assert the claims about its results."""
    assertions = []
    for claim in claims:
        name = "result" if claim.position is None else f"result[{claim.position}]"
        assertions += _assertions(backend, claim, check, name)
    if not plan.may_raise:
        return [f"result = {call}", *assertions]
    lines = [f"try:\n    result = {call}"]
    lines.append("except Exception:\n    result = None  # an error is a right answer too")
    if assertions:
        lines += ["if result is not None:", indent("\n".join(assertions), "    ")]
    return lines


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
    source_folders: Sequence[str] = (),
    as_test: bool = False,
) -> str:
    """Returns a script that needs no poolfuzz, and fails while the backend fails `check`.

    `storages` has the values of each parameter of the plan's program, and `claims` what is to be
    asserted of its results. If `invalid` says why the case is so, an error is expected instead.

    `heading` and `setting` become the opening comments. `earlier` has other programs to run first,
    each with its storages. With `watches_inputs`, inputs that the case does not write to must keep
    their values. The call is made `repeats` times, and counts as hung after `patience` seconds.
    `preload` is the path given to `--preload`, and `source_folders` are searched for packages
    first. With `as_test` the checks are a function for pytest.
    """
    code = program(backend, plan)
    call = f"run({', '.join(parameter.name for parameter in code.parameters)})"
    definitions = code.source
    if invalid and builds_modules(code.source):  # a constructor may be what refuses the case
        body, definitions = _expecting_error(code.source, call, invalid), ""
    elif invalid:
        body = _expecting_error("", call, invalid)
    else:
        body = _checking(backend, plan, call, claims, check)
    unwritten = ", ".join(each.name for each in code.parameters if not each.is_written)
    if watches_inputs and unwritten and backend.traits.framework != "jax":  # JAX's cannot change
        body.insert(0, f"before = [t.cpu().clone() for t in [{unwritten}]]")
        body.append(f"after = [t.detach().cpu() for t in [{unwritten}]]")
        body.append("torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)")
    imports, setup = opening(backend, device)
    if patience:
        imports = "import faulthandler\n" + imports
        body.insert(0, f"faulthandler.dump_traceback_later({patience:g}, exit=True)")
        body.append("faulthandler.cancel_dump_traceback_later()")
    main = "\n".join([*_inputs(backend, plan, code, storages), *body])
    if repeats > 1:
        main = f"for _ in range({repeats}):  # it does not fail every time\n{indent(main, '    ')}"
    if as_test:
        main = f"\ndef test_{plan.case.steps[-1].op.lower().strip('_')}():\n{indent(main, '    ')}"
    first = "".join(_earlier_call(backend, *other) for other in earlier)
    if "np." in first + main and "import numpy as np" not in imports:
        imports = "import numpy as np\n" + imports
    head = _comment(heading)
    if setting:
        head += _comment(setting)
    if preload:
        imports += preloading(f'os.path.expanduser(os.getenv("POOLFUZZ_PRELOAD", {preload!a}))')
    if source_folders:
        folders = ", ".join(f"os.path.expanduser({folder!a})" for folder in source_folders)
        head += f"import os, sys\nsys.path[:0] = [{folders}]\n"
    head += "\n".join(["import os", *worker_variables(backend, device), ""])
    after_device = setup.partition("\n")[2]
    if backend.traits.framework == "jax" or re.match(r"\s*device = (?!.*\bdevice\b)", after_device):
        setup = after_device  # nothing reads the device's name
    return f"{head}{imports}\n{setup}\n{first}{definitions}\n{main}\n"


def worker_variables(backend: Backend, device: str) -> list[str]:
    """Returns lines that set the variables of a worker. They must come before the imports."""
    # Kernels take other paths on several threads, where the fault may not show.
    lines = ['os.environ.setdefault("OMP_NUM_THREADS", "1")']
    for name, value in backend.environment(device).items():
        lines.append(f"os.environ[{json.dumps(name)}] = {json.dumps(value)}")
    return lines


def preloading(path: str) -> str:
    """Returns source that runs a preload as a worker does. `path` is an expression."""
    return (
        "import os, runpy, sys\n"
        f"preload = os.path.abspath({path})\n"
        "sys.path.insert(0, os.path.dirname(preload))\n"
        'preloaded = runpy.run_path(preload, run_name="preload")\n'
    )


def _earlier_call(backend: Backend, plan: Plan, storages: Sequence[Array]) -> str:
    """Returns the source that defines and runs another program, with no assertion."""
    code = program(backend, plan)
    call = f"print(run({', '.join(p.name for p in code.parameters)}))  # the fault needs this first"
    return "\n".join([code.source, *_inputs(backend, plan, code, storages), call]) + "\n\n"


def _comment(text: str) -> str:
    """Returns the text as one line of comment, which can neither run nor declare an encoding."""
    return f"# {re.sub('[^ -~]|coding[:=]', ' ', text)}\n"
