"""Share the study's answers, so that its runs can be repeated without asking the model again.

`load` adds those in figures/answers to the cache. `save` adds to that folder whatever else the cache holds.
An answer is stored under a hash of the model and the prompt, so the folder holds no row of any table.
"""

import argparse
import json
import lzma
import os
import shutil
from pathlib import Path
from typing import Any

import diskcache

from fairtab.core.files import cache_folder, fingerprint, whole
from fairtab.models.base import Cache


def stored(folder: Path) -> dict[str, Any]:
    parts = (json.loads(lzma.decompress(file.read_bytes())) for file in sorted(folder.glob("*.json.xz")))
    return {key: answer for part in parts for key, answer in part.items()}


def copy_checkpoints(source: Path, target: Path) -> None:
    for file in source.glob("soft-prompts/*/epoch-*.safetensors"):
        if not (copy := target / file.relative_to(source)).exists():
            with whole(copy) as scratch:
                shutil.copyfile(file, scratch)


def load(folder: Path) -> None:
    Cache(cache_folder() / "answers-1").put(stored(folder))
    copy_checkpoints(folder, cache_folder())


def save(folder: Path) -> None:
    """Each call writes one more file and changes none, so that git stores each answer once."""
    cache, known = Cache(cache_folder() / "answers-1"), stored(folder)
    keys = diskcache.Cache(cache.folder, eviction_policy="none").iterkeys()
    if new := {key: cache.get(key) for key in keys if key not in known}:
        with whole(folder / f"{fingerprint(new)[:10]}.json.xz") as scratch:
            scratch.write_bytes(lzma.compress(json.dumps(new).encode()))
    copy_checkpoints(cache_folder(), folder)


if __name__ == "__main__":
    actions = {"load": load, "save": save}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("--folder", type=Path, default=Path(__file__).with_suffix(""))
    given = parser.parse_args()
    if not os.environ.get("FAIRTAB_CACHE"):
        parser.error(
            "set FAIRTAB_CACHE to a folder kept for the study, so that its answers and yours stay apart"
        )
    actions[given.action](given.folder)
