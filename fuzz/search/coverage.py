"""What a program covers, as keys that choice.py counts. It prefers those that it has seen least.

A short program covers pairs of features. A long one covers the ways in which its steps meet, since
that is what a compiler's fusion, reordering and reuse of buffers depend on.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import combinations, product

from poolfuzz.cases.features.extract import NEUTRAL, Features
from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.operators.operator import Flow, Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.writes import overlap
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.families.consumers import COPIES

Key = tuple[str, ...]  # for a long program, the first item names the aspect that it belongs to
STEP_PENALTY = (
    0.1  # of a long program's novelty, since a later step may hide an earlier one's fault
)
VECTOR = 16  # elements; a loop over no more than these may read all before it writes any
LONG_KINDS = ("only writes", "with writes", "with layers", "ends in views", "long")


def _is_long(plan: Plan) -> bool:
    return len(plan.stages) > 2 or (len(plan.stages) > 1 and not plan.case.is_chain)


def kind_of(plan: Plan) -> str:
    """Returns the kind within which a program is chosen: its family, or a sort of long one."""
    if not _is_long(plan):
        return OPERATORS[main_op(plan.case)].family
    only_writes, with_writes, with_layers, ends_in_views, other = LONG_KINDS
    if plan.trace.writes:
        return with_writes if any(stage.axes for stage in plan.stages) else only_writes
    if all(operator.is_view for operator in plan.operators[-2:]):
        return ends_in_views
    return with_layers if any(operator.is_layer for operator in plan.operators) else other


def _spacing(flow: Flow) -> str:
    """Returns how a tensor's elements lie in their storage."""
    layout = flow.layout
    if layout.is_contiguous:
        return "block"
    return "gaps" if layout.span - layout.offset > layout.size else "reordered"


def _class_of(stage: Stage) -> str:
    """Returns the class of step that it is, as a compiler's indexing would see it."""
    operator = stage.operator
    if operator.reads_storage:
        return "reads storage"
    if operator.is_view:
        return f"view: {_spacing(stage.result)}"
    return "write" if operator.is_write else "computes"


def _pattern_of(stage: Stage) -> str:
    """Returns what a compiler's patterns for fusion would match: a family, but any view alike."""
    operator = stage.operator
    name = operator.role if operator.is_view or operator.is_write else operator.family
    return f"{name} of a result" if stage.operands else name


def _paths(plan: Plan, aspect: str, label: Callable[[Stage], str]) -> Iterator[Key]:
    """Yields the labels along each path of two or three steps."""
    path_to: dict[int, Key] = {}  # by the identity of a flow
    for stage in plan.stages:
        used = [stage.source, *stage.operands.values()]
        paths = [(*path_to.get(id(flow), ())[-2:], label(stage)) for flow in used]
        for path, length in product(paths, (2, 3)):
            if len(path) >= length:
                yield (f"{aspect} of {length}", *path[-length:])
        path_to |= {id(result): paths[0] for result in stage.results}


def _relation(plan: Plan, read: Flow, written: Flow) -> str:
    """Returns where the values that a write takes lie, compared with its destination."""
    if read.home != written.home:
        if not {read.home, written.home} <= plan.slots.keys():
            return "elsewhere"
        # A compiler puts off its writes to inputs until the end, and then does them in order.
        is_earlier = plan.slots[read.home] < plan.slots[written.home]
        return "in an earlier input" if is_earlier else "in a later input"
    if not overlap(read, written):
        return "beside"
    if read.layout.offset == written.layout.offset:
        return "at its start"
    return "before" if read.layout.offset < written.layout.offset else "after"


def _hazards(plan: Plan) -> Iterator[Key]:
    """Yields what each write is like, and how its storage has been read before.

    A write is described by what it does, the part that it covers, whether that is longer than a
    vector, and where its values come from.
    """
    made_from: dict[str, Flow] = {}  # by home, for a result with its source's shape
    reads: list[tuple[str, Key]] = []  # each storage that was read, and by what
    for stage in plan.stages:
        operands = [made_from.get(flow.home, flow) for flow in stage.operands.values()]
        if written := stage.destination:
            action = "copy" if stage.step.op in COPIES else "update"
            part = "whole" if written.layout.size == written.storage else _spacing(written)
            place = "an input" if written.home in plan.slots else "a result"
            length = "long" if written.layout.size > VECTOR else "short"
            for reader in (reader for home, reader in reads if home == written.home):
                yield ("written after", *reader)
                yield ("written how, and after", action, part, *reader)
            for flow in operands:
                relation = _relation(plan, flow, written)
                yield ("write", action, part, place, relation, length)
                if flow.home != written.home:
                    reads.append((flow.home, (action, part, relation)))
        elif not stage.aliases:
            reads += [(flow.home, (stage.operator.role,)) for flow in (stage.source, *operands)]
            if stage.result.shape == stage.source.shape:
                made_from[stage.result.home] = stage.source


def coverage(plan: Plan, features: Features) -> list[Key]:
    """Returns the keys that a program covers."""
    if _is_long(plan):  # its many features would drown what only a long program can show
        setting = sorted(plan.abilities)
        if plan.derivative_order:
            setting.append("derivative")
        paths = [*_paths(plan, "classes", _class_of), *_paths(plan, "patterns", _pattern_of)]
        settings = [("setting", *pair) for pair in combinations(setting, 2)]
        return [*dict.fromkeys([*paths, *_hazards(plan)]), *settings]
    op = main_op(plan.case)
    telling = sorted(f for f in features if f not in NEUTRAL and not f.startswith("with "))
    # Forward and backward are different kernels, and so is each rank.
    family = f"{OPERATORS[op].forward.name} {'derivative' in features}"
    pairs = [(family, *pair) for pair in combinations(telling, 2)]
    return [(op,), *((op, feature) for feature in telling), *pairs]


def novelty(plan: Plan, keys: list[Key], covered: Counter[Key]) -> float:
    """Rates how much of what a program covers is new, given how often each key has been covered.

    A short program adds up its keys, and a square root keeps large ones from always winning. A long
    one adds up the newest key of each aspect. Otherwise the aspects with thousands of keys, which
    no search exhausts, would drown those with a hundred, which it can.
    """
    if not _is_long(plan):
        return float(sum(1 / (1 + covered[key]) for key in keys) / len(keys) ** 0.5)
    newest: dict[str, float] = {}
    for key in keys:
        newest[key[0]] = max(newest.get(key[0], 0), 1 / (1 + covered[key]))
    return sum(newest.values()) / (1 + STEP_PENALTY * len(plan.stages))


def resizes_windows(plan: Plan) -> bool:
    """Whether an earlier call has another size along an axis that has several windows.

    Where the windows lie is then worked out from a size that is not known when it is compiled.
    """
    return any(
        axis.size != other.size and axis.windows > 1
        for call in plan.earlier
        for stage, earlier in zip(plan.stages, call.stages)
        for axis, other in zip(stage.axes, earlier.axes)
    )
