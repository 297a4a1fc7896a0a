"""Moves the building of modules with weights out of the function that a backend is given.

Dynamo cannot trace the making of a parameter, vmap refuses its random initialization, and an
exporter would record that. A model builds its layers before it is called, too.
"""

import re

_BUILDING = re.compile(r"(?<=functional_call\()torch\.nn\.(\w+)\([^()]*\)")


def with_modules_first(source: str) -> str:
    """Returns the source with each module that goes to `functional_call` built at its top.

    For example, `functional_call(torch.nn.Linear(1, 2), ...)` becomes `functional_call(linear_1,
    ...)`, after a first line `linear_1 = torch.nn.Linear(1, 2)`. The arguments must be literals.
    """
    names: dict[str, str] = {}

    def name_of(building: re.Match[str]) -> str:
        return names.setdefault(building[0], f"{building[1].lower()}_{len(names) + 1}")

    rest = _BUILDING.sub(name_of, source)
    lines = [f"{name} = {building}\n" for building, name in names.items()]
    return "".join([*lines, "\n", rest]) if lines else source


def builds_modules(source: str) -> bool:
    """Whether `with_modules_first` has put a module at the top of this source."""
    return bool(re.match(r"\w+ = torch\.nn\.", source))
