"""The shape of the package: which way imports run, and what shared code may know."""

import ast
import dis
import json
import re
import subprocess
import sys

import pytest
from support import ROOT

import fairtab
from fairtab.core.objectives import OBJECTIVES
from fairtab.evaluation.paper import SETTINGS
from fairtab.running.methods import NOTEBOOKS, configure, load_method

MODULES = {
    ".".join(path.relative_to(ROOT / "fairtab").with_suffix("").parts): ast.parse(path.read_text())
    for path in (ROOT / "fairtab").rglob("*.py")
    if not path.name.startswith("_")
}
MAY_IMPORT = {
    "core": {"core"},
    "data": {"core", "data"},
    "models": {"core", "models"},
    "evaluation": {"core", "data", "evaluation"},
    "methods": {"core", "data", "models", "evaluation", "methods"},
    "study": {"core", "evaluation", "study"},
    "running": {"core", "data", "models", "evaluation", "methods", "study", "running"},
}
ABOUT_THE_PAPER = {"evaluation.paper", "evaluation.claims", "evaluation.diagrams"}


def layer(module):
    if module.partition(".")[0] == "results":
        return "study"
    return module.partition(".")[0] if module.partition(".")[0] in MAY_IMPORT else "methods"


def imports(module):
    """Each name that a module takes from the package, as a dotted path."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.partition(".")[0] == "fairtab"):
            start = (
                module.split(".")[: -node.level] + (node.module or "").split(".")
                if node.level
                else node.module.split(".")[1:]
            )
            yield from (".".join(filter(None, [*start, each.name])) for each in node.names)


def test_imports_run_one_way_and_take_no_private_name():
    found = [(module, name) for module in MODULES for name in imports(module)]
    assert ("fewshot", "zeroshot.ask") in found
    assert [
        pair for pair in found if layer(pair[1]) not in MAY_IMPORT[layer(pair[0])] or "._" in pair[1]
    ] == []


def test_no_module_uses_a_private_attribute_that_another_defines():
    def defined(tree):
        stored = {
            n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)
        }
        return stored | {n.name for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)}

    ours = set().union(*map(defined, MODULES.values()))
    for module, tree in MODULES.items():
        outside = {
            n.attr
            for n in ast.walk(tree)
            if isinstance(n, ast.Attribute) and ast.unparse(n.value) not in ("self", "super()")
        }
        assert {name for name in outside & ours - defined(tree) if re.match("_[a-z]", name)} == set(), module


def test_shared_code_names_no_method_and_no_objective():
    def naming(names):
        return {
            m
            for m, tree in MODULES.items()
            for n in ast.walk(tree)
            if isinstance(n, ast.Constant) and n.value in names
        }

    shared = {module for module in naming(list(NOTEBOOKS)) if layer(module) not in ("methods", "study")}
    assert shared == ABOUT_THE_PAPER | {
        "running.defaults",
        "core.settings",
    }  # The last holds a released default.
    assert naming(list(OBJECTIVES)) == {"core.objectives", "evaluation.paper"}


def test_the_front_door_is_quick_and_no_module_shadows_it():
    assert not set(fairtab.__all__) & {module.partition(".")[0] for module in MODULES}
    code = (
        "import sys, fairtab; assert 'pandas' not in sys.modules;"
        "import fairtab.results, fairtab.running.cli;"
        "[getattr(fairtab, name) for name in fairtab.__all__]; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("method", NOTEBOOKS)
def test_the_parameters_cell_declares_every_setting_and_no_other_cell_changes_one(method):
    cells = [
        c
        for c in json.loads((ROOT / "nbs" / NOTEBOOKS[method]).read_bytes())["cells"]
        if c["cell_type"] == "code"
    ]
    source, *rest = ("".join(cell["source"]) for cell in cells)
    declared = {line.targets[0].id: ast.literal_eval(line.value) for line in ast.parse(source).body}
    assert cells[0]["metadata"]["tags"] == ["parameters"]
    assert set(declared) == set(load_method(method).settings.model_fields) - {"method"}
    assert configure(method, **declared) == configure(method)
    assert all(line.count("=") <= 1 for line in source.splitlines())  # papermill's help drops a line with two
    code = compile("\n".join(rest), method, "exec")

    assert not {step.argval for step in dis.get_instructions(code) if step.opname.startswith("STORE_")} & set(
        declared
    )


@pytest.mark.parametrize("method", list(SETTINGS)[1:])
def test_the_papers_settings_are_our_defaults_at_its_scale(method):
    ours = configure(method, model="llama8b", decision="argmax").model_dump(mode="json")
    assert (SETTINGS["every method"] | SETTINGS[method]).items() <= ours.items()
