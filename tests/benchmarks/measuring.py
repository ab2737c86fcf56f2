"""What the benchmarks share: a cold cache, and a process of its own for each measurement."""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path


def peak_megabytes():
    """Of this process alone: Linux's `ru_maxrss` starts from the parent's."""
    with suppress(OSError):
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def apart(module, *arguments, python=sys.executable):
    """Run `module` in a new process with an empty cache, and read the JSON on its last line."""
    with tempfile.TemporaryDirectory() as cache:
        command = [python, "-m", module, *map(str, arguments)]
        done = subprocess.run(
            command, env=os.environ | {"FAIRTAB_CACHE": cache}, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


@contextmanager
def waiting(module, *arguments, python=sys.executable):
    """Keep `module` in a process with an empty cache. Gives a function from a job to its JSON answer."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as errors:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
        with subprocess.Popen(
            [python, "-m", module, *arguments], env=os.environ | {"FAIRTAB_CACHE": cache}, **pipes
        ) as process:

            def ask(*job):
                print(json.dumps(job), file=process.stdin, flush=True)
                if answer := next((line for line in process.stdout if line.startswith("{")), None):
                    return json.loads(answer)
                errors.seek(0)
                sys.exit(errors.read())

            yield ask
