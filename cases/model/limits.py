"""The largest case that is accepted. Each limit is checked before anything large is allocated."""

from poolfuzz.cases.model.errors import BadInput

FILE_BYTES = 2**26
ELEMENTS = 2**26  # of any one tensor
ABRIDGED = 2**22  # elements of a tensor whose values are a fill and exceptions
STORAGE = 2**27  # elements spanned by a tensor's strides and offset
WINDOW_WORK = 2**28  # the input elements under every window, over all steps and batch entries
JACOBIAN_PASSES = 2**12  # rows or columns of Jacobians, times entries of vmaps
RANK = 16  # of any tensor, so that a result can be written down as an input or a cotangent
STEPS = 16
TRANSFORM_DEPTH = 4
SIZE = 2**31 - 1  # of a tensor's sizes, strides and offset
INTEGER = 2**63 - 1  # of an argument, which may also be -2^63
PLAIN_INTEGER = 2**31 - 1  # past this, PyTorch's kernels may refuse a window or a step


def within(amount: int, limit: int, what: str) -> None:
    """Raises BadInput if `amount` is past `limit`. `what` names the amount in the message."""
    if amount > limit:
        raise BadInput(f"{what} is {amount:,}, past the limit of {limit:,}")
