"""`Backend.watch` for a backend whose lowerings are written in Python."""

from pathlib import Path

_PROBES = (Path(__file__).parent.parent / "preludes" / "line_probes.py").read_text()


def pooling_lines(*modules: str) -> str:
    """Watches these modules' pooling functions, from a namespace that no program shares."""
    return (
        "reached = {'__name__': 'line_probes'}\n"
        f"exec({_PROBES!r}, reached)\n"
        f"reached = reached['Watch']({modules!r}).reached\n"
    )
