"""`--help` teaches each command: with an example that parses, whole sentences, and valid names."""

import re
import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.cases.table import OPERATORS, matching
from poolfuzz.fuzz.cli.app import app


def walk(name, command):
    yield name, command
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from walk(f"{name} {word}", subcommand)


COMMANDS = dict(walk("poolfuzz", get_command(app)))


def help_of(name):
    return CliRunner().invoke(app, [*name.split()[1:], "--help"]).output


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_that_parses(name):
    examples = re.findall(rf"^    ({name} ?.*)", help_of(name).replace("\\\n", ""), re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(example.partition(" > ")[0])
        depth = max(n for n in (1, 2, 3) if " ".join(words[:n]) in COMMANDS)
        COMMANDS[" ".join(words[:depth])].make_context(name, words[depth:])


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_and_argument_is_explained_in_a_sentence(name):
    for parameter in COMMANDS[name].params:
        assert re.match(r"[A-Z]\w* \S+ .*\.$", parameter.help or "", re.DOTALL), parameter.name
        assert not parameter.help.startswith(("The ", "For ", "Of ")), parameter.name


def test_the_list_of_commands_cuts_no_summary_short():
    for name in ("poolfuzz", "poolfuzz triage"):
        assert "...\n" not in help_of(name).partition("Commands:")[2]


def test_run_lists_the_backends_operators_dtypes_and_transforms():
    lists = re.findall(r"Choose\s+from\s(.*?)\.\n", help_of("poolfuzz run"), re.DOTALL)
    backends, globs, dtypes, transforms = (re.split(r",\s+", each) for each in lists)
    assert backends[:-1] == list(BUILT_IN)
    assert matching(globs) == tuple(OPERATORS)
    assert (dtypes, transforms) == (list(DTYPES), [*TRANSFORMS, "none"])
