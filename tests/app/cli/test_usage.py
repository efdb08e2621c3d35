"""What Typer and Click do for us, which has broken between their versions."""

import subprocess
import sys

import pytest
import typer

from app.cli.main import COMMANDS, command_line
from tests.support import ROOT, hetplan


@pytest.mark.parametrize("command", [[], *([each] for each in COMMANDS)], ids=str)
def test_every_command_prints_its_help(command):
    status, out, _ = hetplan(*command, "--help")
    assert "<bool>" not in out
    assert (status, "Usage" in out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plan"], "Missing argument"),
        (["verify"], "Missing argument"),
        (["plan", "model.onnx", "--sistem", "cpu"], "No such option"),
        (["verify", "model.onnx", "--tolerance", "-1"], "Invalid value"),
        (["plna"], "No such command"),
    ],
)
def test_wrong_usage_is_named(arguments, message):
    status, _, err = hetplan(*arguments)
    assert (status, message in err) == (2, True)


def test_the_version():
    status, out, _ = hetplan("--version")
    assert (status, out.split()[0]) == (0, "hetplan")


def test_the_list_of_commands_says_what_they_do_without_importing_them():
    for name, command in typer.main.get_command(command_line()).commands.items():
        assert command.help.splitlines()[0] == COMMANDS[name][1]
    code = (
        "import atexit, sys; from hetplan.cli.main import main; "
        "atexit.register(lambda: print(*sys.modules)); main(sys.argv[1:])"
    )
    for words, unwanted in [
        (["--help"], {"numpy", "pydantic", "onnxruntime"}),
        (["plan", ROOT / "examples/tiny.json"], {"networkx", "scipy", "partitioner.analysis"}),
    ]:
        modules = subprocess.check_output([sys.executable, "-c", code, *words], text=True).split()
        assert "typer" in modules and unwanted.isdisjoint(modules)


def test_a_piped_table_has_no_trailing_spaces():
    lines = hetplan("systems").out.splitlines()
    assert len(lines) > 10 and [line for line in lines if line.endswith(" ")] == []
