import ast
import subprocess
import sys
from pathlib import Path

import cotd

LAYERS = [
    ["__main__", "__init__"],
    ["cli"],
    ["viewer", "reproduction", "export"],
    ["federated", "causal"],
    ["analysis"],
    ["evaluation"],
    ["estimators"],
    ["persistence"],
    ["heads"],
    ["features"],
    ["pipeline"],
    ["training"],
    ["model"],
    ["io"],
    ["data"],
    ["config"],
    ["_utils"],
    ["errors"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def test_imports_run_one_way():
    root, upward = Path(cotd.__file__).parent, []
    for file in root.rglob("*.py"):
        home = file.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("cotd."):
                target = node.module.split(".")[1]
                if target != home and DEPTH[target] <= DEPTH[home]:
                    upward.append(f"{file.name} imports {node.module}")
    assert upward == []


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "cotd", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--trend-scale" in result.stdout
    assert "cyclopts" in loaded
    assert not loaded & {"torch", "sklearn", "pandas", "numpy", "pydantic"}


def test_every_public_name_imports():
    assert {"read", "CoTDClassifier", "DataError"} <= set(cotd.__all__)
    assert all(callable(getattr(cotd, name)) for name in cotd.__all__)
