import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

from poolfuzz.cases import parse
from poolfuzz.cases.features.signature import main_op
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import kernel
from poolfuzz.fuzz.runtime.target import Target

ROOT = Path(__file__).parent.parent
FAULTS = ROOT / "tests" / "faults"
PLANTS = ROOT / "tests" / "plants.py"


def case(shape, *steps, transforms=(), **tensor):
    """Each step is (op, args)."""
    return parse(
        {
            "input": {"shape": shape, **tensor},
            "steps": [{"op": op, "args": args} for op, args in steps],
            "transforms": list(transforms),
        }
    )


def a_finding(key, made, check="values", *signature, backend="torch", repair=None, **more):
    """With a `repair`, even an empty one, it is a finding on which the experiments were made."""
    found = Finding(key, backend, check, made, signature, Evidence(main_op(made)), **more)
    if repair is None:
        return found
    name = kernel(made, found.features, by_rank=backend == "torch")
    return replace(found, evidence=Evidence(found.op, name, repair or None))


def a_cause(key, *findings, **more):
    return Cause(key, findings, **{"root": findings[0].backend, "owner": "torch"} | more)


def step(op, on=None, names=None, **args):
    return {"op": op, "args": args, "on": on, "as": names}


def graph(*steps, shape=(1, 2, 4, 4), values=None, **rest):
    return parse({"input": {"shape": shape, "values": values}, "steps": steps, **rest})


def start(*arguments, plant=None, **options):
    command = [sys.executable, "-m", "poolfuzz", *map(str, arguments)]
    environment = {**os.environ, **options.pop("env", {})}
    if plant:
        command += ["--preload", str(PLANTS)]
        environment["PLANT"] = plant
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=environment, **pipes, **options)


def poolfuzz(*arguments, **options):
    """Runs the command line; the result has .json if --json was given."""
    with start(*arguments, **options) as process:
        try:
            out, err = process.communicate(timeout=600)
        finally:
            process.kill()
    done = subprocess.CompletedProcess(arguments, process.returncode, out, err)
    assert "Traceback" not in err, err
    done.json = json.loads(out) if "--json" in arguments and out else None
    return done


def python_of(backend):
    return Target(backend).interpreter


def run_script(source, folder, plant=None, backend="torch"):
    script = folder / "script.py"
    script.write_text(source)
    command = [python_of(backend), str(script)]
    if plant:
        both = "import runpy, sys; _ = runpy.run_path(sys.argv[1]); runpy.run_path(sys.argv[2])"
        command = [python_of(backend), "-c", both, str(PLANTS), str(script)]
    environment = {**os.environ, "PLANT": plant or ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def wheel(folder, name, version, source="", requires=()):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
