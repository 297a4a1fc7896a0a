"""`poolfuzz.check`: the command of that name, for a model in this process."""

import os
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, get_args

from poolfuzz.backends import registry
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.check.capture.in_process import record_call
from poolfuzz.fuzz.check.checked import Checked
from poolfuzz.fuzz.check.checking import TEST_SECONDS, add_fix, check_program, search_nearby
from poolfuzz.fuzz.check.models.fixing import require_replaceable
from poolfuzz.fuzz.check.outcome import CallStatus
from poolfuzz.fuzz.check.pieces import cut_into_pieces
from poolfuzz.fuzz.cli import model_table, options, table
from poolfuzz.fuzz.search.campaign import Campaign
from poolfuzz.fuzz.search.options import Options
from poolfuzz.fuzz.triage.repro import reproducer_of

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | os.PathLike[str]
_CALL_COLUMNS = ("source", "op", "shape", "dtype", "count")
_OUTCOME_COLUMNS = ("backend", "verdict", "reason", "cause", "title", "state", "workaround")


class Result:
    """What `check` found. It is true if the model and all its calls were tested and are right.

    It prints as the table of the command `poolfuzz check`.
    """

    def __init__(self, checked: Checked) -> None:
        self._checked = checked

    @property
    def ok(self) -> bool:
        return self._checked.status == 0

    def __bool__(self) -> bool:
        return self.ok

    @property
    def incomplete(self) -> list[str]:
        """Each thing that was not tested, with the way to get it tested."""
        return self._checked.incomplete

    @property
    def frame(self) -> "pd.DataFrame":
        """A row for each distinct call and backend.

        `verdict` and `state` are ordered categoricals, in which the most urgent value sorts first.
        """
        import pandas as pd

        from poolfuzz.reports.frames import STATE

        checked = self._checked
        rows = []
        for call in (*checked.imported.calls, *checked.imported.untested):
            tensor = call.tensors[call.on] if call.step else None
            form = (tensor.shape, tensor.dtype) if tensor else (None, None)
            for backend in checked.outcomes:
                outcome = checked.outcome(backend, call)
                cause = outcome.cause
                of_cause = (cause.id, cause.title, cause.state) if cause else (None, None, None)
                result = (backend, outcome.status, outcome.reason, *of_cause, outcome.workaround)
                rows.append((call.source, call.op, *form, call.count, *result))
        frame = pd.DataFrame(rows, columns=[*_CALL_COLUMNS, *_OUTCOME_COLUMNS])
        verdicts = pd.CategoricalDtype(list(get_args(CallStatus)), ordered=True)
        return frame.astype({"verdict": verdicts, "state": STATE})

    @property
    def reproducers(self) -> dict[str, str]:
        """A standalone script for each cause, nearby too, and each fault of the model, by id."""
        causes = (*self._checked.causes, *self._checked.nearby_causes)
        scripts = {cause.id: reproducer_of(cause.findings[0]) for cause in causes}
        blames = (blame for each in self._checked.model_outcomes for blame in each.blames)
        return scripts | {blame.id: blame.script for blame in blames if blame.script}

    @property
    def verdicts(self) -> dict[str, str]:
        """The verdict on the whole model, by backend. Empty if it computes nothing."""
        return next((dict(each["verdicts"]) for each in self.to_json()["models"]), {})

    @property
    def fix(self) -> str | None:
        """The source of a module with `apply(model)`, if a `fix` was asked for."""
        return self._checked.fix.source if self._checked.fix else None

    def to_json(self) -> dict[str, Any]:
        return self._checked.to_json()

    def __repr__(self) -> str:
        checked = self._checked
        lines = [table.own_calls(checked)] if checked.outcomes else []
        if checked.fix:
            lines.append(model_table.fix_lines(checked.fix))
        if checked.search:
            lines.append(table.nearby(checked))
        if not checked.has_work:
            lines.append(table.reason_for_nothing(checked.imported, "the model"))
        lines += filter(None, (checked.imported.recording.notice, *checked.problems))
        return "\n".join([*lines, table.conclusion(checked)])

    def assert_ok(self) -> None:
        """Raises AssertionError, with the whole table as its message, unless `ok` is true."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(f"\n{self!r}")


class _Silent:
    """A watcher of the search nearby that prints nothing."""

    def announce(self, cause: Cause, finding: Finding) -> None:
        pass

    def update(self, campaign: Campaign) -> None:
        pass


def check(
    module: Callable[..., Any],
    /,
    *inputs: Any,
    backends: str | Sequence[str] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    fix: StrPath | bool = False,
    time: str | float = 0,
    values: bool = False,
    test_time: str | float = TEST_SECONDS,
    allow_incomplete: bool = False,
    known: StrPath | None = None,
    store: StrPath | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    python: StrPath | None = None,
    device: str = "cpu",
    preload: StrPath | None = None,
    timeout: str | float = 60,
) -> Result:
    """Calls `module(*inputs, **kwargs)` once, and checks it, whole and call by call.

    `dynamic_shapes` is as for `torch.export`. `fix` is a file to write, or True for only the
    result's `fix`. The other options are those of `poolfuzz check`. Nothing nearby is searched
    unless there is `time` for it, and nothing is kept unless there is a `store`. Raises BadInput
    for a bad option, and passes on whatever the module raises.
    """
    if not callable(module):
        raise BadInput(f"expected a module or a function, got a {type(module).__name__}")
    names = registry.chosen([backends] if isinstance(backends, str) else backends or [])
    interpreter = None if python is None else os.fspath(python)
    target = options.target(interpreter, device, _path(preload), str(timeout), prefix="")
    seconds = options.duration(str(time), "time", may_be_zero=True)
    if seconds and threading.current_thread() is not threading.main_thread():
        raise BadInput("time: only the main thread can search nearby")
    known_faults = options.known_faults(_path(known))
    test_seconds = options.duration(str(test_time), "test_time")
    fix_file = None if isinstance(fix, bool) else Path(fix)
    if fix_file:
        require_replaceable(fix_file)
    calls = cut_into_pieces(
        record_call(module, inputs, kwargs, dynamic_shapes), shares_values=values
    )
    with ExitStack() as stack:
        folder = store or stack.enter_context(TemporaryDirectory(prefix="poolfuzz-"))
        chosen = Options(
            targets=tuple(map(target.on, names)),
            required=bool(backends),
            store=Path(folder),
            seed=secrets.randbelow(10**9) if seed is None else seed,
            known=known_faults,
            seconds=seconds,
            jobs=jobs,
        )
        checked = check_program(
            calls, chosen, test_seconds=test_seconds, allows_incomplete=allow_incomplete
        )
        if fix:
            add_fix(checked, fix_file)
        if seconds:
            search_nearby(checked, _Silent())
    return Result(checked)


def _path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)
