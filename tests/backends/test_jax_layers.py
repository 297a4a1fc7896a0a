"""Convolutions, interpolation and their neighbours, as JAX and its libraries spell them."""

import pytest
from support import case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases.plans.plan import Plan


def tensor(*shape):
    return {"shape": list(shape)}


def layer(op, shape, **args):
    return case(list(shape), (op, args))


UNEVEN = layer("conv2d", (2, 3, 4, 5), weight=tensor(4, 3, 2, 3), bias=tensor(4), padding="same")
DEPTHWISE = layer("conv1d", (3, 7), weight=tensor(6, 1, 2), groups=3, dilation=2)
TRANSPOSED = layer("conv_transpose2d", (1, 2, 2, 3), weight=tensor(2, 3, 3, 2), stride=2)
CROPPED = layer(
    "conv_transpose2d", (1, 2, 3, 3), weight=tensor(2, 3, 3, 3), stride=2, padding=1,
    output_padding=[0, 1],
)  # fmt: skip
GROUPED = layer("conv_transpose1d", (1, 4, 3), weight=tensor(4, 3, 2), groups=2)
REFLECTED = layer(
    "Conv1d", (1, 2, 4), in_channels=2, out_channels=3, kernel_size=3, weight=tensor(3, 2, 3),
    padding=1, padding_mode="reflect",
)  # fmt: skip
DOUBLED = layer("interpolate", (1, 2, 2, 3), scale_factor=2)
CUBIC = layer("interpolate", (1, 1, 4, 3), size=[3, 7], mode="bicubic")
ONE_NAN = case(
    [1, 1, 6], ("interpolate", {"size": 9, "mode": "linear"}), values=["nan", 1, 2, 3, 4, 5]
)


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("jax", [UNEVEN, DEPTHWISE, CROPPED, GROUPED, CUBIC, ONE_NAN]),
        ("flax", [UNEVEN, DEPTHWISE, TRANSPOSED]),
        ("equinox", [UNEVEN, DEPTHWISE, CROPPED, REFLECTED]),
        ("keras", [UNEVEN, DEPTHWISE, TRANSPOSED, DOUBLED]),
    ],
)
def test_a_layer_that_means_the_same_is_run(runner, name, calls):
    assert [runner(name).replay(made).status for made in calls] == ["pass"] * len(calls)


@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("jax", layer("interpolate", (1, 1, 3), size=5)),
        ("jax", layer("interpolate", (1, 1, 3), scale_factor=1.5, mode="linear")),
        ("jax", layer("interpolate", (1, 1, 3), size=5, mode="linear", align_corners=True)),
        ("flax", CROPPED),
        ("equinox", GROUPED),
        ("keras", CROPPED),
        ("keras", CUBIC),
    ],
)
def test_a_layer_that_is_not_promised_is_not_run(name, made):
    assert "does not promise" in BUILT_IN[name].cannot_run(Plan(made))
