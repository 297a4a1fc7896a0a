"""Fits a user's signature to an operator: which calls it can take, and how each is written."""

from collections.abc import Iterator
from typing import Any

from poolfuzz.backends.kernels.kernel import Parameter, Signature
from poolfuzz.cases.families.conv_arguments import PADDING as PADDING_OR_WORD
from poolfuzz.cases.model.case import Step, Tensor
from poolfuzz.cases.model.errors import BadInput, suggestion
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.operators.parameters import TensorParameter, as_tuple
from poolfuzz.cases.operators.per_axis import PerAxis
from poolfuzz.cases.operators.resizing import Factors, Sizes
from poolfuzz.cases.plans.source import argument_sources
from poolfuzz.cases.table import OPERATORS

_GRADIENT, _WANTS_INDICES = "grad_output", "return_indices"


class Binding:
    """One function's signature, matched by name with one operator's parameters.

    The input comes first, under any name, and after the gradient in a backward call. A parameter
    that the operator does not have keeps its default. Making one raises BadInput, with the rest of
    a sentence on the function, if the two do not fit.
    """

    def __init__(self, op: str, signature: Signature, function: str) -> None:
        self.operator = OPERATORS[op]
        self._style = signature.style
        self._offered = {
            name: parameter
            for name, parameter in self.operator.parameters.items()
            if name not in (OUT, VIA, _GRADIENT)
        }
        self._parameters = self._after_the_input(signature)
        self._taken = {each.name: each for each in self._parameters if each.name in self._offered}
        is_pair = signature.returns_pair or function.endswith("with_indices")
        may_be_asked = _WANTS_INDICES in self._taken or _WANTS_INDICES not in self._offered
        self._always_gives_indices = is_pair and not may_be_asked
        # The operator's arguments that are never drawn, and those that are the same on each axis.
        self.lacking = [name for name in self._offered if name not in self._taken]
        if self._always_gives_indices:
            self.lacking.remove(_WANTS_INDICES)
        self.square = [
            name
            for name, parameter in self._taken.items()
            if parameter.form == "int" and self._is_per_axis(name) and self.operator.rank != 1
        ]
        # These come only in numbers, and never as a word such as "same".
        self._numeric = [
            name
            for name, parameter in self._taken.items()
            if self._is_per_axis(name) and not parameter.takes_words
        ]
        # Each call has these tensors, though the operator could do without, as `cat` could.
        self._usual_tensors = [n for n, v in self.operator.plain.items() if isinstance(v, Tensor)]
        if problem := next(self._misfits(), None):
            raise BadInput(problem)

    def _after_the_input(self, signature: Signature) -> list[Parameter]:
        """Returns the named parameters that follow the input, and those that `**` stands for."""
        kinds = {each.kind for each in signature.parameters}
        named = [each for each in signature.parameters if each.kind not in ("*", "**")]
        if "*" in kinds and "**" not in kinds:
            raise BadInput("has *args, which does not say what it takes; name its parameters")
        if self._style == "module":
            if any(isinstance(each, TensorParameter) for each in self.operator.parameters.values()):
                raise BadInput(f"is a module, and {self.operator.name} takes several tensors")
        else:
            count = 2 if self.operator.is_backward else 1
            leading = [each for each in named[:count] if each.kind != "keyword"]
            is_short = len(leading) < count and "*" not in kinds
            if is_short or any(each.name in self._offered for each in leading):
                wanted = "the gradient and the input" if count == 2 else "the input"
                raise BadInput(f"must take {wanted} first")
            named = named[len(leading) :]
        if "**" in kinds:
            unnamed = [name for name in self._offered if all(name != each.name for each in named)]
            named += [
                Parameter(name, "keyword", self._usual_default(name), takes_words=True)
                for name in unnamed
            ]
        return named

    def _usual_default(self, name: str) -> str:
        parameter = self._offered[name]
        return "" if parameter.is_required else repr(parameter.default)

    def _misfits(self) -> Iterator[str]:
        op = self.operator.name
        for each in self._parameters:
            if each.name in self._offered:
                continue
            # `pad=0` or `stride_h=1` would silently keep a default that PyTorch may not have.
            meant = [n for n in self.lacking if n.startswith(each.name) or each.name.startswith(n)]
            if meant or not each.default:
                advice = suggestion(each.name, self.lacking or self._offered)
                advice = f'did you mean "{meant[0]}"?' if meant else advice
                yield f'takes "{each.name}", which is no argument of {op}; {advice}'
            elif each.kind == "positional" and each.default == "..." and self._is_in_a_gap(each):
                yield f'must take "{each.name}" after the arguments of {op}'
        for name in self.lacking:
            if self._offered[name].is_required or name in self._usual_tensors:
                yield f'does not take "{name}", which every call of {op} has'

    def _is_in_a_gap(self, parameter: Parameter) -> bool:
        """Whether a parameter that is not the operator's must be passed, to reach a later one."""
        later = self._parameters[self._parameters.index(parameter) :]
        return any(each.kind == "positional" and each.name in self._offered for each in later)

    def _is_per_axis(self, name: str) -> bool:
        return isinstance(self._offered[name], PerAxis | Sizes | Factors)

    def _meaning(self, name: str, step: Step) -> Any:
        """Returns an argument's value with nothing left implied: a tuple, if it is per axis.

        For an operator of any rank, one number for all axes gives a tuple of one.
        """
        parameter = self._offered[name]
        value = step.args.get(name, parameter.default)
        if not self._is_per_axis(name) or isinstance(value, str):
            return value
        if not (items := as_tuple(value)):
            is_stride = isinstance(parameter, PerAxis) and parameter.means == "stride"
            return self._meaning("kernel_size", step) if is_stride else None
        return items * max(self.operator.rank, 1) if len(items) == 1 else items

    @property
    def lacks_words(self) -> bool:
        """Whether the operator has words for a padding, and the signature takes only numbers."""
        return any(self._offered[name] is PADDING_OR_WORD for name in self._numeric)

    def _unwanted_words(self, step: Step) -> list[str]:
        return [name for name in self._numeric if isinstance(step.args.get(name), str)]

    def refusal(self, step: Step) -> str | None:
        """Says what a valid step asks for that the signature does not take, or returns None."""
        for name in self.lacking:
            if self._meaning(name, step) != self._meaning(name, step.without(name)):
                return f"takes no {name}"
        for name in self._usual_tensors:
            if step.args.get(name) is None:
                return f"needs {name}"
        if words := self._unwanted_words(step):
            return f"takes only numbers for {words[0]}"
        for name in self.square:
            items = as_tuple(self._meaning(name, step))
            if len(set(items)) > 1 or None in items:
                return f"takes only one number for {name}"
        return None

    def fitted(self, step: Step) -> Step:
        """Returns the nearest step that the signature takes. It may not fit its input any more.

        A tuple with fewer items than axes is filled up: aten takes one, but documents no such form.
        """
        step = step.without(*self.lacking, *self._unwanted_words(step))
        for name in filter(self._is_per_axis, self._taken):
            if isinstance(value := step.args.get(name), tuple) and len(value) < self.operator.rank:
                step = step.with_args(**{name: self._meaning(name, step)})
        for name in self.square:
            if isinstance(value := step.args.get(name), tuple) and value:
                step = step.with_args(**{name: value[-1] or 1 if None in value else value[-1]})
        return step

    def _argument(
        self, parameter: Parameter, step: Step, given: dict[str, str], axes: int
    ) -> str | None:
        """Returns the source of an argument, or None where the function's default should serve."""
        name, offered = parameter.name, self._offered[parameter.name]
        has_usual_default = parameter.default == self._usual_default(name)
        if name not in given and has_usual_default:
            return None
        if not self._is_per_axis(name):
            return given.get(name) or offered.source(offered.default)
        is_spelled = bool(as_tuple(step.args.get(name)))
        if is_spelled and (not parameter.form or isinstance(step.args[name], str)):
            return given[name]
        if (items := self._meaning(name, step)) is None or (not is_spelled and has_usual_default):
            return "None"
        is_one_number = len(set(items)) == 1 and parameter.form != "list"
        if is_one_number:
            return offered.source(items[0])
        return offered.source(items * axes if len(items) == 1 else items)

    def call(self, step: Step, position: int, input_rank: int) -> str:
        """Returns an expression that calls `kernel` on `x`, for a step with no `refusal`."""
        given = argument_sources(step, position)
        axes = self.operator.rank or max(input_rank - 2, 1)
        written = []
        for each in self._parameters:
            source = self._argument(each, step, given, axes) if each.name in self._offered else None
            if each.kind != "positional":
                written += [f"{each.name}={source}"] if source else []
            elif self._is_in_a_gap(each):
                written.append(source or each.default)
        if self._style == "module":
            text = f"kernel({', '.join(written)})(x)"
        else:
            leading = [given[_GRADIENT], "x"] if self.operator.is_backward else ["x"]
            text = f"kernel({', '.join([*leading, *written])})"
        has_spare_indices = self._always_gives_indices and not step.args.get(_WANTS_INDICES)
        return f"{text}[0]" if has_spare_indices else text
