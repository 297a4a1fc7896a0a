"""Repairs of `pad`."""

from poolfuzz.cases.families.pad import margins
from poolfuzz.cases.operators.parameters import as_tuple, literal
from poolfuzz.cases.repairs.site import Lines, Site


def _cropping(site: Site) -> tuple[Lines, list[int]]:
    """Returns statements that crop `x` as the negative amounts do, and the shape that is left."""
    lines = []
    shape = list(site.stage.source.shape)
    for dim, (before, after) in enumerate(margins(site.stage)):
        if min(before, after) < 0:
            shape[dim] += min(before, 0) + min(after, 0)
            lines.append(f"x = x.narrow({dim}, {max(-before, 0)}, {shape[dim]})")
    return lines, shape


def cropped_first(site: Site) -> Lines | None:
    """Crops with `narrow`, instead of with negative padding."""
    if site.family != "pad" or not (lines := _cropping(site)[0]):
        return None
    amounts = tuple(max(amount, 0) for amount in as_tuple(site.args["pad"]))
    return lines + site.statement(pad=amounts)


def _border(site: Site, shape: list[int], dim: int, amount: int, *, is_before: bool) -> str:
    """Returns the source of the `amount` elements that the mode adds to one side of `dim`.

    `shape` is the shape that `x` has by then.
    """
    mode, size = site.args["mode"], shape[dim]
    border_shape = [*shape[:dim], amount, *shape[dim + 1 :]]
    if mode == "constant":
        return f"x.new_full({border_shape}, {literal(site.args['value'] or 0)})"
    if mode == "replicate":
        return f"x.narrow({dim}, {0 if is_before else size - 1}, 1).expand({border_shape})"
    if mode == "reflect":
        return f"x.narrow({dim}, {1 if is_before else size - 1 - amount}, {amount}).flip({dim})"
    return f"x.narrow({dim}, {size - amount if is_before else 0}, {amount})"


def pad_as_cat(site: Site) -> Lines | None:
    """Pads with `torch.cat`, one dimension at a time."""
    if site.family != "pad":
        return None
    lines, shape = _cropping(site)
    for dim, (before, after) in enumerate(margins(site.stage)):
        parts = ["x"]
        if before > 0:
            parts.insert(0, _border(site, shape, dim, before, is_before=True))
        if after > 0:
            parts.append(_border(site, shape, dim, after, is_before=False))
        if len(parts) > 1:
            lines.append(f"x = torch.cat([{', '.join(parts)}], {dim})")
            shape[dim] += max(before, 0) + max(after, 0)
    return lines or ["x = x.clone()"]
