"""An operator is data: no module outside its family's own files knows it by name."""

import ast

import pytest
from support import ROOT

from poolfuzz.cases.table import OPERATORS

PACKAGES = ("backends", "cases", "findings", "fuzz", "oracles", "reports", "strategies")
SPELLING_TABLES = ("backends/source/lax_", "backends/builtin/")
# It runs in the user's process, without the operator table, and names PyTorch's own functions.
TRACER = "backends/recording/tracer.py"
# Also roles, and a command of pip's. They count only where a step is made or compared.
HOMONYMS = {"view", "write", "index"}
NAMES = {*OPERATORS, *(operator.family for operator in OPERATORS.values())}
WORDS = {*NAMES, *(f"with {name}" for name in OPERATORS)}


def _is_about_an_operator(node):
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in ("Step", "plainest")
    if isinstance(node, ast.Subscript):
        return ast.unparse(node.value) == "OPERATORS"
    return isinstance(node, ast.Compare) and getattr(node.left, "attr", "") in ("op", "family")


def named_in(source):
    def strings(node):
        return {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}

    tree = ast.parse(source)
    pointed = [strings(node) for node in ast.walk(tree) if _is_about_an_operator(node)]
    return WORDS & (strings(tree) - HOMONYMS).union(*pointed)


def test_only_a_familys_own_files_name_its_operators():
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    found = {
        name: named_in(file.read_text())
        for file in files
        if file.parent.name not in ("families", "repairs")
        and not (name := str(file.relative_to(ROOT))).startswith((*SPELLING_TABLES, TRACER))
    }
    assert {name: words for name, words in found.items() if words} == {}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ('weights = {"max_pool": 22}', {"max_pool"}),
        ('has >= {"with unfold"}', {"with unfold"}),
        ('step.op in ("view", "flatten")', {"view", "flatten"}),
        ('operator.role == "view"', set()),
    ],
)
def test_a_name_is_told_from_a_role(source, names):
    assert named_in(source) == names
