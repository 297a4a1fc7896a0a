"""The operator table: each operator's family, parameters, dtypes and rule."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

from poolfuzz.cases import pools, views
from poolfuzz.cases.dtypes import DTYPES, FLOATS
from poolfuzz.cases.errors import BadInput, quoted, suggestion

REQUIRED: Any = type("Required", (), {"__repr__": lambda self: "REQUIRED"})()

Role = Literal["pool", "backward", "view", "write", "consumer"]


@dataclass(frozen=True)
class Operator:
    name: str
    family: str  # operators of one family differ only in rank and in how they are called
    role: Role
    defaults: Mapping[str, Any]  # every parameter, in PyTorch's order
    rule: Callable[..., Any] | None = None
    rank: int = 0
    dtypes: tuple[str, ...] = tuple(DTYPES)
    is_module: bool = False

    @property
    def selects(self) -> bool:
        """Whether it takes a maximum, and so can meet ties."""
        return self.family.endswith(("max_pool", "argmax"))

    @property
    def forward(self) -> "Operator":
        """The plain function of a pool's module or backward call."""
        return OPERATORS[f"{self.family}{self.rank}d"] if self.rank else self


_R = REQUIRED
_WINDOW = {"kernel_size": _R, "stride": None}
_MAX = {**_WINDOW, "padding": 0, "dilation": 1, "ceil_mode": False}
_AVG = {**_WINDOW, "padding": 0, "ceil_mode": False, "count_include_pad": True}
_AVG_ND = {**_AVG, "divisor_override": None}
_INDICES = {"return_indices": False}
_FRACTIONAL = {"kernel_size": _R, "output_size": None, "output_ratio": None, **_INDICES}

# family: the module's name, the parameters, the rule, the dtypes that PyTorch defines it for
_POOLS: dict[str, tuple[str, dict[str, Any], Callable[..., Any], tuple[str, ...]]] = {
    "max_pool": ("MaxPool", {**_MAX, **_INDICES}, pools.max_pool, tuple(DTYPES)),
    "avg_pool": ("AvgPool", _AVG_ND, pools.avg_pool, (*FLOATS, "int64")),
    "adaptive_avg_pool": ("AdaptiveAvgPool", {"output_size": _R}, pools.adaptive_pool, FLOATS),
    "adaptive_max_pool": (
        "AdaptiveMaxPool",
        {"output_size": _R, **_INDICES},
        pools.adaptive_pool,
        FLOATS,
    ),
    "lp_pool": ("LPPool", {"norm_type": _R, **_WINDOW, "ceil_mode": False}, pools.lp_pool, FLOATS),
    "max_unpool": (
        "MaxUnpool",
        {"indices": _R, **_WINDOW, "padding": 0, "output_size": None},
        pools.max_unpool,
        FLOATS,
    ),
    "fractional_max_pool": (
        "FractionalMaxPool",
        {**_FRACTIONAL, "_random_samples": _R},
        pools.fractional_max_pool,
        FLOATS,
    ),
}

# family: the aten name, and the parameters that follow grad_output and the input
_BACKWARDS: dict[str, tuple[str, dict[str, Any]]] = {
    "max_pool": ("max_pool{}d_with_indices_backward", {**_MAX, "indices": _R}),
    "avg_pool": ("avg_pool{}d_backward", _AVG_ND),
    "adaptive_avg_pool": ("_adaptive_avg_pool{}d_backward", {}),
    "adaptive_max_pool": ("adaptive_max_pool{}d_backward", {"indices": _R}),
    "fractional_max_pool": (
        "fractional_max_pool{}d_backward",
        {"kernel_size": _R, "output_size": _R, "indices": _R},
    ),
}

_VIEWS: dict[Callable[..., Any], dict[str, Any]] = {
    views.index: {"key": _R},
    views.narrow: {"dim": _R, "start": _R, "length": _R},
    views.select: {"dim": _R, "index": _R},
    views.transpose: {"dim0": _R, "dim1": _R},
    views.permute: {"dims": _R},
    views.expand: {"size": _R},
    views.squeeze: {"dim": None},
    views.unsqueeze: {"dim": _R},
    views.view: {"size": _R},
    views.reshape: {"shape": _R},
    views.flatten: {"start_dim": 0, "end_dim": -1},
    views.split: {"split_size": _R, "dim": 0},
    views.unfold: {"dimension": _R, "size": _R, "step": _R},
    views.diagonal: {"offset": 0, "dim1": 0, "dim2": 1},
    views.as_strided: {"size": _R, "stride": _R, "storage_offset": None},
}

_WRITES: dict[str, dict[str, Any]] = {
    "add_": {"other": _R},
    "sub_": {"other": _R},
    "mul_": {"other": _R},
    "fill_": {"value": _R},
    "zero_": {},
    "neg_": {},
}

_REDUCTION = {"dim": None, "keepdim": False}
_CONSUMERS: dict[str, dict[str, Any]] = {"sum": _REDUCTION, "argmax": _REDUCTION, "square": {}}


def _operators() -> Iterator[Operator]:
    for family, (module, defaults, rule, dtypes) in _POOLS.items():
        for rank in (2, 3) if family == "fractional_max_pool" else (1, 2, 3):
            own = _AVG if (family, rank) == ("avg_pool", 1) else defaults
            function = Operator(f"{family}{rank}d", family, "pool", own, rule, rank, dtypes)
            yield function
            yield replace(function, name=f"{module}{rank}d", is_module=True)
            if family in _BACKWARDS and rank > 1:
                name, rest = _BACKWARDS[family]
                given = {"grad_output": _R, **rest}
                yield Operator(name.format(rank), family, "backward", given, rule, rank, FLOATS)
    for rule, defaults in _VIEWS.items():
        yield Operator(rule.__name__, rule.__name__, "view", defaults, rule)
    for name, defaults in _WRITES.items():
        yield Operator(name, "write", "write", defaults)
    for name, defaults in _CONSUMERS.items():
        yield Operator(name, name, "consumer", defaults)


OPERATORS = {operator.name: operator for operator in _operators()}


def sibling(operator: Operator, **changed: Any) -> Operator | None:
    """The operator that differs from this one only in `family`, `rank`, `role` or `is_module`."""
    fields = ("family", "rank", "role", "is_module")
    return _BY_TRAITS.get(tuple(changed.get(name, getattr(operator, name)) for name in fields))


_BY_TRAITS = {(op.family, op.rank, op.role, op.is_module): op for op in OPERATORS.values()}


def matching(globs: str | tuple[str, ...] | list[str]) -> tuple[str, ...]:
    """The names that match any of `globs`, each of which must match something."""
    patterns = [globs] if isinstance(globs, str) else list(globs) or ["*"]
    for glob in patterns:
        if not any(fnmatchcase(name, glob) for name in OPERATORS):
            raise BadInput(f"{quoted(glob)} matches no operator; {suggestion(glob, OPERATORS)}")
    return tuple(name for name in OPERATORS if any(fnmatchcase(name, g) for g in patterns))
