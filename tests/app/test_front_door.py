import inspect
import subprocess
import sys
import typing
from dataclasses import fields
from importlib.metadata import version

import pytest

import hetplan
from hetplan.cli.options.planning_options import PlanFlags
from hetplan.service.messages.requests import PlanChoices
from partitioner.plan import OptionsRecord
from partitioner.plan.options import PlanKeywords, PlanOptions
from tests.compat.surface import OURS
from tests.support import ROOT

NAMES = """
    Advice Calibration Comparison CompiledModel Controller Costs Explanation Graph HetplanError
    LanguageModel ModelLimits ModelTiming Observer Plan PreparedCache Range RunReport Runtime
    System Tenant Tracer advise benchmark built_in_systems calibrate compare compile_model explain
    export_bundle export_deployable import_costs load_bundle load_costs load_model load_plan
    load_plans load_system plan_model plan_models run_batch tune vendor_baseline verify with_costs
"""
MODULES = (hetplan, hetplan.errors, hetplan.types, hetplan.drivers, hetplan.memory)


def python(code, folder):
    return subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).split()


def test_its_names():
    assert sorted(hetplan.__all__) == NAMES.split()
    assert set(NAMES.split()) < set(dir(hetplan))
    assert hetplan.__version__ == version("hetplan")
    with pytest.raises(AttributeError, match="load_modle"):
        hetplan.load_modle  # noqa: B018


def test_importing_it_loads_nothing_but_turns_telemetry_off(tmp_path):
    code = """
import os, sys
for name in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT"):
    del os.environ[name]
import hetplan
print(os.environ["ORT_DISABLE_TELEMETRY"], os.environ["OPENVINO_TELEMETRY_OPTOUT"])
print(*{"numpy", "pydantic", "partitioner"} & sys.modules.keys())
hetplan.plan_model
print(*{"fastapi", "typer", "onnxruntime"} & sys.modules.keys())
"""
    assert python(code, tmp_path) == ["1", "1"]


def test_a_first_program_needs_no_other_package():
    compiled = hetplan.compile_model(
        hetplan.load_model(ROOT / "examples/tiny.json"), hetplan.load_system("phone")
    )
    assert compiled.run({"x": [[1, 2]]})["y"].tolist() == [[7, 10]]
    assert compiled.run(compiled.sample_inputs(seed=3))["y"].shape == (1, 2)


def test_every_type_in_a_public_signature_can_be_imported():
    offered = {id(getattr(module, name)) for module in MODULES for name in module.__all__}
    values = [getattr(hetplan, name) for name in hetplan.__all__]
    methods = [m for c in values if inspect.isclass(c) for n, m in vars(c).items() if n[0] != "_"]
    functions = [each for each in values + methods if inspect.isfunction(each)]
    hints = [hint for each in functions for hint in typing.get_type_hints(each).values()]
    missing = set()
    while hints:
        hint = hints.pop()
        hints += hint if isinstance(hint, list) else typing.get_args(hint)
        if inspect.isclass(hint) and hint.__module__.startswith(OURS) and id(hint) not in offered:
            missing.add(hint.__name__)
    # A structural type, which stands for `onnx.ModelProto`.
    assert missing == {"ProtobufMessage"}


def test_a_type_checker_sees_through_it(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "hetplan").symlink_to(ROOT / "app")
    (tmp_path / "program.py").write_text(
        "import hetplan\n"
        "plan = hetplan.plan_model(hetplan.load_model('m'), hetplan.load_system('s'))\n"
        "step: hetplan.types.PlanStep = plan.steps[0]\n"
        "text: str = plan.cost\n"
        "hetplan.load_modle('m')\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages"]
    done = subprocess.run(
        [*command, "program.py"],
        cwd=tmp_path,
        env={"MYPYPATH": ROOT},
        capture_output=True,
        text=True,
    )
    assert [line.split(":")[1] for line in done.stdout.splitlines() if "error:" in line] == [
        "4",
        "5",
    ]


def test_every_door_and_the_stored_plan_have_every_option():
    options = {field.name for field in fields(PlanOptions)}
    assert set(PlanKeywords.__annotations__) == options
    options.remove("progress")
    assert {"strategy", "objective", *OptionsRecord.model_fields} == options
    assert options <= set(PlanChoices.model_fields)
    assert options - {"pins"} | {"pin"} <= {field.name for field in fields(PlanFlags)}
