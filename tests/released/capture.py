"""Wrote this folder, once, on commit 968a59e: `PYTHONPATH=CHECKOUT python capture.py CHECKOUT`."""

import ast
import inspect
import json
import os
import pkgutil
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
MODEL, QUESTION = "flan-t5-small", "Does this person earn more than $50K a year?"


def arguments(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, each.default is not each.empty] for each in found]


def names():
    """Each exported name with its arguments, and for a class its public members with theirs."""
    import fairtab

    found = {}
    for module in pkgutil.walk_packages(fairtab.__path__, "fairtab."):
        module = import_module(module.name)
        for name in getattr(module, "__all__", []):
            value, path = getattr(module, name), f"{module.__name__}:{name}"
            own = getattr(value, "__module__", "").startswith("fairtab")
            found[path] = arguments(value) if own else None
            if own and inspect.isclass(value):
                for member in vars(value):
                    if not member.startswith(("_", "model_")):
                        found[f"{path}.{member}"] = arguments(inspect.getattr_static(value, member))
    return found


def notebook_parameters(root):
    found = {}
    for path in sorted(Path(root, "nbs").glob("*.ipynb")):
        for cell in json.loads(path.read_bytes())["cells"]:
            if "parameters" in cell["metadata"].get("tags", []):
                lines = ast.parse("".join(cell["source"])).body
                found[path.name] = {line.targets[0].id: ast.literal_eval(line.value) for line in lines}
    return found


def flags():
    from fairtab.running.cli import _parser

    commands = _parser()._subparsers._group_actions[0].choices
    return {
        f"{command} {flag}": [action.nargs, action.required, str(action.default)]
        for command, parser in commands.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def people():
    X = pd.read_csv(HERE.parent.parent / "nbs/data/files/people.csv")
    return X, X.pop("income").map({">50K": 1, "<=50K": 0})


def capture(root, scratch):
    from fairtab.models.registry import load_model
    from fairtab.running.estimator import FairTabClassifier
    from fairtab.running.experiment import prepare, run
    from fairtab.running.methods import NOTEBOOKS, configure

    surface = {"names": names(), "parameters": notebook_parameters(root), "flags": flags()}
    lines = [
        f'"{kind}": {{\n' + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in found.items()) + "\n}"
        for kind, found in surface.items()
    ]
    (HERE / "surface.json").write_text("{" + ",\n".join(lines) + "}\n")

    os.environ["FAIRTAB_CACHE"] = str(HERE / "cache")
    model = load_model(MODEL)
    model.score(["Is snow white?"], ("no", "yes"))
    model.generate(["Is snow white?"], max_tokens=4)
    model._cache._store.close()

    os.environ["FAIRTAB_CACHE"] = scratch
    (X, y), decided = people(), []
    for method in NOTEBOOKS:
        experiment = prepare(configure(method, model=MODEL, scale="smoke", runs_dir=scratch).runs()[0])
        run(experiment)
        kept = HERE / "records" / method
        kept.mkdir(parents=True)
        shutil.copy(experiment.folder / "predictions.csv", kept)
        if method == "softprompt":
            shutil.copytree(experiment.folder, kept, dirs_exist_ok=True)
        if method != "selfrefine":
            classifier = FairTabClassifier(QUESTION, method=method, model=MODEL, options={"scale": "smoke"})
            classifier.fit(X[:100], y[:100], sensitive_features=X["sex"][:100])
            classifier.save(HERE / "classifiers" / method)
            decided.append(
                classifier.decide(X[-10:], sensitive_features=X["sex"][-10:]).assign(method=method)
            )
    pd.concat(decided).to_csv(HERE / "classifiers/decided.csv")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        capture(sys.argv[1], folder)
