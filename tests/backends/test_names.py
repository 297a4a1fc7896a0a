import ast

from support import ROOT

from poolfuzz.backends.registry import BUILT_IN


def test_no_module_outside_backends_names_a_backend():
    folders = ("cases", "findings", "fuzz", "oracles", "reports", "strategies")
    named = {
        f"{path.relative_to(ROOT)}: {node.value}"
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in BUILT_IN
    }
    assert named == set()
