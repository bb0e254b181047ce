"""clinsim-runtime's metadata and command. `.ci/light` installs it and uses it."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import grimp
import pytest
import typer

from clinsim import cli
from clinsim.cli.app import FULL_COMMANDS, runtime_app
from distill.cli import app

ROOT = Path(__file__).parents[1]
FULL, RUNTIME = (
    tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in (".", "packaging/runtime")
)
REQUIRED = {*RUNTIME["dependencies"], *chain(*RUNTIME["optional-dependencies"].values())}


def name_of(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_the_runtime_allows_the_versions_that_the_full_distribution_does():
    extras = {
        name: FULL["optional-dependencies"][name] for name in ("serve", "langchain", "llama-index", "haystack", "mteb")
    }
    assert extras.items() <= RUNTIME["optional-dependencies"].items()
    assert REQUIRED.difference(*extras.values()) <= set(FULL["dependencies"])
    assert (RUNTIME["requires-python"], RUNTIME["license"]) == (FULL["requires-python"], FULL["license"])
    assert (ROOT / "packaging/runtime/LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_the_runtime_requires_what_it_imports():
    modules = grimp.build_graph("clinsim", include_external_packages=True, cache_dir=None).modules
    outside = {module.partition(".")[0] for module in modules} - {"clinsim", *sys.stdlib_module_names}
    providers = packages_distributions()
    required = {"pydantic-core", *map(name_of, REQUIRED)}  # pydantic pins its core
    assert "onnxruntime" in outside
    assert [module for module in outside if required.isdisjoint(map(name_of, providers[module]))] == []


def test_the_runtime_knows_every_command_of_the_full_install():
    full, runtime = (typer.main.get_command(one).commands for one in (app, runtime_app()))
    assert runtime.keys() == full.keys()
    assert {name for name, command in runtime.items() if command.hidden} == set(FULL_COMMANDS)


@pytest.mark.parametrize("line", ["run --config study.yaml", "export onnx MODEL --out x", "store", "report --help"])
def test_the_runtime_says_what_a_study_needs(line, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["distill", *line.split()])
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert capsys.readouterr().err == (
        f"error: `distill {line.split()[0]}` needs the full clinsim, and this is its runtime. "
        "In a clone, run: pip uninstall clinsim-runtime && pip install .\n"
    )


@pytest.mark.parametrize(
    ("entry", "extra"), [("clinsim.cli", "clinsim-runtime[serve]"), ("distill.cli", "clinsim[serve]")]
)
def test_a_missing_extra_is_named_for_the_distribution_that_is_installed(entry, extra, tmp_path):
    code = f"import sys; sys.modules['uvicorn'] = None; from {entry} import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "serve", tmp_path], capture_output=True, text=True)
    assert done.returncode == 2 and "lacks uvicorn" in done.stderr
    assert done.stderr.endswith(f" -m pip install '{extra}'\n")
