"""The repairs, in the order in which they are tried.

The first narrow repair that cures a failure is taken to tell which bug it is. So put a new row
before every repair that would cure the same bug as a side effect. For example, `1-tuples repeated`
comes before `padded first`, which also removes a padding that is spelled as a 1-tuple. All narrow
repairs come before the broad ones.
"""

from poolfuzz.cases.repairs import (
    convolutions,
    interpolations,
    operands,
    options,
    pads,
    placements,
    reductions,
    spelling,
    views,
)
from poolfuzz.cases.repairs.site import Lines, Repair, Site


def _padded_first(site: Site) -> Lines | None:
    """Pads with `F.pad`, instead of with the `padding` argument."""
    return options.padded_first(site) or convolutions.padded_first(site)


def _dilation_as_a_gather(site: Site) -> Lines | None:
    """Gathers each window's elements, and pools or convolves them without dilation."""
    return options.dilation_as_a_gather(site) or convolutions.dilation_as_a_gather(site)


def _from_slices(site: Site) -> Lines | None:
    """Builds the pool or the convolution from strided slices and plain arithmetic."""
    return reductions.pool_from_slices(site) or convolutions.convolution_from_slices(site)


def _as_a_gather(site: Site) -> Lines | None:
    """Picks the elements by their positions, and combines them if it pools or interpolates."""
    return (
        reductions.pool_from_gathers(site)
        or placements.columns_as_a_gather(site)
        or views.view_as_a_gather(site)
        or views.flip_as_a_gather(site)
        or interpolations.interpolation_as_a_gather(site)
    )


def _as_a_scatter(site: Site) -> Lines | None:
    """Puts the elements in place by their positions."""
    return placements.windows_as_a_scatter(site) or views.scatter_by_positions(site)


_IN_ORDER = (
    Repair("1-tuples repeated", spelling.one_tuples_repeated, keeps_layout=True),
    Repair("stride given", spelling.stride_given, keeps_layout=True),
    Repair("spelled out", spelling.spelled_out, keeps_layout=True),
    Repair("padding as numbers", convolutions.padding_as_numbers, keeps_layout=True),
    Repair("sizes given", spelling.sizes_given, keeps_layout=True),
    Repair("dimensions wrapped", spelling.dimensions_wrapped, keeps_layout=True),
    Repair("bounds clamped", spelling.bounds_clamped, keeps_layout=True),
    Repair("indices wrapped", spelling.indices_wrapped),
    Repair("ellipsis as slices", spelling.ellipsis_as_slices, keeps_layout=True),
    Repair("batched", operands.batched),
    Repair("contiguous", operands.contiguous),
    Repair("copied", operands.copied),
    Repair("widened", operands.widened),
    Repair("out copied", operands.out_copied),
    Repair("divided afterwards", options.divided_afterwards),
    Repair("ceil_mode as padding", options.ceil_mode_as_padding),
    Repair("padding counted", options.padding_counted),
    Repair("bias added afterwards", convolutions.bias_added_afterwards),
    Repair("output_padding as padding", convolutions.output_padding_as_padding),
    Repair("cropped afterwards", convolutions.cropped_afterwards),
    Repair("padded first", _padded_first),
    Repair("dilation as a gather", _dilation_as_a_gather),
    Repair("groups split", convolutions.groups_split),
    Repair("area as a pool", interpolations.area_as_a_pool),
    Repair("one axis at a time", interpolations.one_axis_at_a_time),
    Repair("without indices", options.without_indices),
    Repair("as an average", options.as_an_average),
    Repair("dimensions moved last", views.dimensions_moved_last),
    Repair("expand as view", views.expand_as_view, keeps_layout=True),
    Repair("cropped first", pads.cropped_first),
    Repair("pad as cat", pads.pad_as_cat),
    Repair("broadcast first", views.broadcast_first, keeps_layout=True),
    Repair("written back", views.written_back, keeps_layout=True),
    # The broad repairs. These two choose another kernel, and so cure every bug of the first one.
    Repair("with indices", options.with_indices, is_narrow=False),
    Repair("on a dense tensor", operands.on_a_dense_tensor, is_narrow=False),
    # These do without the operator's kernel altogether.
    Repair("from slices", _from_slices, is_narrow=False),
    Repair("as a gather", _as_a_gather, is_narrow=False),
    Repair("as a scatter", _as_a_scatter, is_narrow=False),
)
REPAIRS = {repair.name: repair for repair in _IN_ORDER}
