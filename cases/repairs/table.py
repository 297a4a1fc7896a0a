"""The repairs, in the order in which they are tried.

The first narrow repair that cures a failure is taken to tell which bug it is. So a repair comes
before any that would cure the same bug by the way: `padded first` also does away with a padding
that is spelled as a 1-tuple, and `divided afterwards` with a divisor that float16 cannot hold.
"""

from poolfuzz.cases.repairs import operands, options, pads, placements, reductions, spelling, views
from poolfuzz.cases.repairs.site import Lines, Repair, Site


def _as_a_gather(site: Site) -> Lines | None:
    return (
        reductions.pool_from_gathers(site)
        or placements.columns_as_a_gather(site)
        or views.view_as_a_gather(site)
    )


def _as_a_scatter(site: Site) -> Lines | None:
    return placements.windows_as_a_scatter(site) or views.scatter_by_positions(site)


_IN_ORDER = (
    Repair(
        "1-tuples repeated",
        "Repeats a 1-tuple for each axis.",
        spelling.one_tuples_repeated,
        keeps_layout=True,
    ),
    Repair(
        "stride given",
        "Gives the stride, instead of leaving it to default to the kernel.",
        spelling.stride_given,
        keeps_layout=True,
    ),
    Repair(
        "spelled out",
        "Gives every size as a full tuple, and gives the stride.",
        spelling.spelled_out,
        keeps_layout=True,
    ),
    Repair(
        "sizes given",
        "Gives the result's sizes, instead of -1 or a ratio.",
        spelling.sizes_given,
        keeps_layout=True,
    ),
    Repair(
        "dimensions wrapped",
        "Counts dimensions from the front.",
        spelling.dimensions_wrapped,
        keeps_layout=True,
    ),
    Repair(
        "bounds clamped",
        "Counts bounds and indices from the front, and keeps them within the dimension.",
        spelling.bounds_clamped,
        keeps_layout=True,
    ),
    Repair(
        "ellipsis as slices",
        "Writes a `:` for each dimension that `...` stands for.",
        spelling.ellipsis_as_slices,
        keeps_layout=True,
    ),
    Repair("batched", "Adds a batch dimension, and takes it off again.", operands.batched),
    Repair("contiguous", "Makes each operand contiguous.", operands.contiguous),
    Repair(
        "copied",
        "Clones each operand that has an offset, or shares memory with another.",
        operands.copied,
    ),
    Repair(
        "widened",
        "Computes 16-bit floats in float32, and small integers in int64.",
        operands.widened,
    ),
    Repair("out copied", "Calls without `out=`, and copies the result there.", operands.out_copied),
    Repair(
        "divided afterwards",
        "Averages without `divisor_override`, and rescales.",
        options.divided_afterwards,
    ),
    Repair(
        "ceil_mode as padding",
        "Pads the end of each axis, instead of setting `ceil_mode`.",
        options.ceil_mode_as_padding,
    ),
    Repair(
        "padding counted",
        "Averages with `count_include_pad`, and rescales.",
        options.padding_counted,
    ),
    Repair(
        "padded first",
        "Pads with `F.pad`, instead of with the `padding` argument.",
        options.padded_first,
    ),
    Repair(
        "dilation as a gather",
        "Gathers each window's elements, and pools them without dilation.",
        options.dilation_as_a_gather,
    ),
    Repair(
        "without indices", "Does not ask for indices that nothing uses.", options.without_indices
    ),
    Repair(
        "as an average",
        "Writes an Lp pool as a power, an average pool and a root.",
        options.as_an_average,
    ),
    Repair(
        "dimensions moved last",
        "Moves the dimensions that it works on to the end.",
        views.dimensions_moved_last,
    ),
    Repair(
        "expand as view",
        "Uses `view` for an `expand` that repeats nothing.",
        views.expand_as_view,
        keeps_layout=True,
    ),
    Repair(
        "cropped first",
        "Crops with `narrow`, instead of with negative padding.",
        pads.cropped_first,
    ),
    Repair("pad as cat", "Pads with `torch.cat`, one dimension at a time.", pads.pad_as_cat),
    Repair(
        "broadcast first",
        "Expands the operand of a write to the shape of its destination.",
        views.broadcast_first,
        keeps_layout=True,
    ),
    Repair(
        "written back",
        "Writes to a copy of the view, and stores that in the input.",
        views.written_back,
        keeps_layout=True,
    ),
    # These two choose another kernel, and so cure every bug of the first one.
    Repair(
        "with indices",
        "Asks for the indices too, and drops them.",
        options.with_indices,
        is_narrow=False,
    ),
    Repair(
        "on a dense tensor",
        "Pools an ordinary float tensor, instead of a quantized or oneDNN one.",
        operands.on_a_dense_tensor,
        is_narrow=False,
    ),
    Repair(
        "from slices",
        "Builds the pool from strided slices and elementwise operators.",
        reductions.pool_from_slices,
        is_narrow=False,
    ),
    Repair(
        "as a gather",
        "Picks the elements by their positions, and reduces them if it is a pool.",
        _as_a_gather,
        is_narrow=False,
    ),
    Repair(
        "as a scatter",
        "Puts the elements in place by their positions.",
        _as_a_scatter,
        is_narrow=False,
    ),
)
REPAIRS = {repair.name: repair for repair in _IN_ORDER}
