"""`poolfuzz.check`: the command of that name, for a model in this process."""

import os
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from poolfuzz.backends import registry
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.check.capture.in_process import record_call
from poolfuzz.fuzz.check.checking import TEST_SECONDS, Checked, check_calls, search_nearby
from poolfuzz.fuzz.check.pieces import imported
from poolfuzz.fuzz.cli import options, table
from poolfuzz.fuzz.search.campaign import Campaign, Options
from poolfuzz.fuzz.triage.repro import reproducer_of

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | os.PathLike[str]
COLUMNS = (
    *("source", "op", "shape", "dtype", "count", "backend", "verdict", "reason"),
    *("cause", "title", "state", "workaround"),
)


class Result:
    """True if all of the model's calls were tested, and are right. It prints as the table."""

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
        """A row for each distinct call and backend."""
        import pandas as pd

        checked, rows = self._checked, list[tuple[Any, ...]]()
        found = checked.imported
        for call in (*found.calls, *found.untested):
            x = call.tensors[call.on] if call.step else None
            start = (call.source, call.op, x and x.shape, x and x.dtype, call.count)
            for backend in checked.outcomes:
                outcome = checked.outcome(backend, call)
                found_in, advice = outcome.cause, outcome.workaround or None
                cause = (found_in.id, found_in.title, found_in.state) if found_in else [None] * 3
                rows.append((*start, backend, outcome.status, outcome.reason, *cause, advice))
        return pd.DataFrame(rows, columns=list(COLUMNS))

    @property
    def reproducers(self) -> dict[str, str]:
        """By cause, nearby ones too: a standalone script that fails while the fault is there."""
        causes = (*self._checked.causes, *self._checked.nearby_causes)
        return {cause.id: reproducer_of(cause.findings[0]) for cause in causes}

    def to_json(self) -> dict[str, Any]:
        return self._checked.to_json()

    def __repr__(self) -> str:
        checked, found = self._checked, self._checked.imported
        lines = [table.own_calls(checked)] if checked.outcomes else []
        lines += [table.nearby(checked)] if checked.search else []
        lines += [] if found.pieces else [table.reason_for_nothing(found, "the model")]
        lines += filter(None, (found.recording.notice, *checked.problems))
        return "\n".join([*lines, table.conclusion(checked)])

    def assert_ok(self) -> None:
        """As `assert result`, with the whole table as the message."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(f"\n{self!r}")


class _Silent:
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
    """Calls `module(*inputs, **kwargs)` once, and checks its pooling and view calls on `backends`.

    The other options are those of `poolfuzz check`. Nothing nearby is searched unless there is
    `time` for it, and nothing is kept unless there is a `store`.
    """
    if not callable(module):
        raise BadInput(f"expected a module or a function, got a {type(module).__name__}")
    names = registry.chosen([backends] if isinstance(backends, str) else backends or [])
    interpreter = None if python is None else os.fspath(python)
    how = options.target(interpreter, device, _path(preload), str(timeout), prefix="")
    seconds = options.duration(str(time), "time", may_be_zero=True)
    if seconds and threading.current_thread() is not threading.main_thread():
        raise BadInput("time: only the main thread can search nearby")
    listed = options.known_faults(_path(known))
    test_seconds = options.duration(str(test_time), "test_time")
    found = imported(record_call(module, inputs, kwargs), shares_values=values)
    with ExitStack() as stack:
        folder = store or stack.enter_context(TemporaryDirectory(prefix="poolfuzz-"))
        chosen = Options(
            targets=tuple(map(how.on, names)),
            required=bool(backends),
            store=Path(folder),
            seed=secrets.randbelow(10**9) if seed is None else seed,
            known=listed,
            seconds=seconds,
            jobs=jobs,
        )
        checked = check_calls(
            found, chosen, test_seconds=test_seconds, allows_incomplete=allow_incomplete
        )
        if seconds:
            search_nearby(checked, _Silent())
    return Result(checked)


def _path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)
