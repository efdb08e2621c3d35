"""What Typer and Click do for us, which has broken between their versions."""

import pytest

from app.cli.main import COMMANDS
from tests.support import hetplan


@pytest.mark.parametrize("command", [[], *([each.__name__] for each in COMMANDS)], ids=str)
def test_every_command_prints_its_help(command):
    status, out, _ = hetplan(*command, "--help")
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
