"""The parts of a backend's description that only built-in backends set. They may change."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from poolfuzz.cases.plans.plan import Plan


class Tracker(NamedTuple):
    """Where a backend's owner takes bug reports."""

    repository: str  # on GitHub
    template: str = ""  # the file name of an issue form, if the project requires one
    field: str = "body"  # the query parameter that fills in the report's text; "" if it has none
    # The form's own headings: for the description, the script, the error and the versions. Where
    # one is empty, that part goes under the description.
    headings: tuple[str, str, str, str] = ("Describe the bug", "To reproduce", "", "Versions")
    environment: str = ""  # Python's arguments for a command whose output the form asks for
    rules: tuple[str, ...] = ()  # what else the project asks of a report, in Markdown
    has_fuzzer_rules: bool = False  # it takes no indices, and only errors beyond default tolerances


class Locator(NamedTuple):
    """How to find the lowering or the stage of a backend that is at fault."""

    source: str = ""  # see preludes/workers_only/locating.py for what it may define
    bisects: bool = False  # its `stage` takes many compilations, so it waits for spare time


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How a backend differs from eager PyTorch, which decides what is checked on it."""

    framework: Literal["torch", "jax"] = "torch"  # of the arrays and the transforms
    has_values: bool = True  # if not, it only infers shapes and dtypes
    has_buffers: bool = False  # whether an input can be a module's buffer
    has_autograd: bool = False  # on JAX's arrays; if not, `backward` is run as `vjp`
    rejects_invalid: bool = True  # whether it must refuse what PyTorch refuses
    transform_depth: int | None = None  # the most transforms that it nests, if there is a limit
    # Whether its `compiled` exports a module, so that weights are constants of the program.
    is_export: bool = False
    # Whether an input whose layout it cannot receive still keeps its dim_order, as in an export.
    keeps_dim_order: bool = False
    # The ranks at which such an export's runtime also keeps a dense channels-last input as it is,
    # and has kernels of its own for it. The search draws that layout, and no other.
    channels_last_ranks: tuple[int, ...] = ()
    # For which sizes it compiles a program, where that is a choice. "static" is an export for one
    # size, "dynamic" makes every size dynamic by itself, and "both" does as the case says.
    sizes: Literal["static", "dynamic", "both"] | None = None
    takes_dynamic_shapes: bool = False  # whether its `compiled` hands that option on to the export
    needs_size_bounds: bool = False  # whether it plans memory for the most that each size can be
    # Matches the errors by which it declines to compile a whole model, and would run it in parts.
    graph_breaks: str = ""
    precision: str = "the script's dtypes"  # what it computes in, for the heading of `check`
    # Returns why it cannot run a plan, for reasons that `ops` and `dtypes` cannot express.
    refuses: Callable[[Plan], str | None] = field(default=lambda plan: None, repr=False)
    # Matches the errors that are no fault of the backend, such as those of poolfuzz's own way of
    # running it. A case that raises one is unsupported.
    excused_errors: str = ""
    # Matches the text to cut from its error messages, so that what is left tells errors apart.
    boilerplate: str = ""


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Source text that a backend adds to its programs and its workers, besides its prelude."""

    # Writes the statements of a plan's steps, for a backend that does not run PyTorch's spelling.
    write_steps: Callable[[Plan], list[str]] | None = field(default=None, repr=False)
    before_results: str | None = None  # a statement that ends each run
    # Defines `routed(model)`: a function of CPU tensors that runs a whole module the user's way.
    # By default, that is `compiled(model)`.
    model_route: str = ""
    # A shorter prelude for the reproducer of an error or a crash, given its diagnostics, or None.
    brief_prelude: Callable[[str], str | None] = field(default=lambda text: None, repr=False)
    # Workers run it after the prelude, and reproducers leave it out. It may define `fell_back()`:
    # whether the last program left the device.
    worker_setup: str = ""
    # Workers run it once, before they fork, so it must start no thread. It may define `warm_up()`,
    # and the context `shortcut()`, which speeds up the search and no final verdict.
    head_start: str = ""
    # Workers run it after `head_start`. It defines `reached()`: plain data on the parts of the
    # backend's own Python code that have run since it was last called.
    watch: str = ""
    locator: Locator = field(default=Locator(), repr=False)


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What makes a search on this backend faster. None of it changes a verdict."""

    fuses: bool = False  # whether it fuses writes, views and pools, so that long programs pay
    batch_size: int = 1  # the most programs that the search puts in one compilation
    preimports: tuple[str, ...] = ()  # modules that would otherwise load again after each restart
    starts_lazily: bool = False  # whether simple programs can run before `preimports` have loaded
