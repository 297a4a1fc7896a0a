"""The parts of which models are made, and how often each follows another. See networks.py."""

from typing import Literal, NamedTuple

from poolfuzz.strategies.families import Drawing


class Part(NamedTuple):
    """One kind of step in a model."""

    families: dict[str, float]  # those that can play it, with their weights
    followers: dict[str, float]  # the parts that come next, with their weights
    # What its result is mostly like: "skip" has the sizes of an earlier tensor, so that the two
    # can be merged, and "smaller" and "larger" compare its elements with those of its source.
    tends_to: Literal["skip", "smaller", "larger"] | None = None
    merges: bool = False  # whether its tensor arguments are earlier results


_POOLS = {
    "max_pool": 6,
    "avg_pool": 6,
    "adaptive_avg_pool": 3,
    "adaptive_max_pool": 1.5,
    "lp_pool": 0.5,
}
FIRST_PARTS = {"convolution": 6, "padding": 2.5, "pooling": 2, "resizing": 1.5, "norm": 1}
PARTS = {
    "padding": Part({"pad": 1}, {"convolution": 5, "pooling": 5, "resizing": 0.5}, "larger"),
    "convolution": Part(
        {"conv": 4, "conv_transpose": 1},
        {"norm": 5, "activation": 3, "pooling": 3, "merge": 2, "reshaping": 1, "resizing": 0.5},
        "skip",
    ),
    "norm": Part(
        {"batch_norm": 6, "mul": 1, "add": 1},
        {"activation": 4, "pooling": 3, "merge": 1.5, "reshaping": 2, "convolution": 0.5},
    ),
    "activation": Part(
        {"relu": 6, "square": 0.5},
        {"pooling": 8, "convolution": 1.5, "resizing": 1, "merge": 1, "padding": 1, "reshaping": 1},
    ),
    "pooling": Part(
        _POOLS,
        {"reshaping": 3, "convolution": 2, "resizing": 2, "merge": 2, "activation": 1, "norm": 1},
    ),
    "resizing": Part(
        {"interpolate": 4, "conv_transpose": 1},
        {"merge": 4, "pooling": 3, "convolution": 2, "crop": 1},
        "skip",
    ),
    "merge": Part(
        {"add": 4, "cat": 3, "mul": 1.5},
        {"pooling": 4, "activation": 3, "convolution": 2, "norm": 1},
        merges=True,
    ),
    "reshaping": Part(
        {"flatten": 3, "view": 2, "reshape": 2, "permute": 2, "transpose": 1, "flip": 0.7},
        {"crop": 5, "reshaping": 1.5, "activation": 1, "reduction": 1, "pooling": 1},
    ),
    "crop": Part(
        {"index": 2, "pad": 2, "narrow": 0.5, "split": 0.5, "advanced_index": 0.5, "gather": 0.2},
        {"pooling": 2, "merge": 2, "activation": 1, "reshaping": 1, "reduction": 1},
        "smaller",
    ),
    "reduction": Part({"sum": 3, "argmax": 1}, {"merge": 1, "activation": 1}),
}

DRAWINGS: dict[str, Drawing] = {}  # this file adds no family
