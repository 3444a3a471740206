"""Small Python and Node projects whose dependencies come from a folder, so that installing them needs no registry."""

import inspect
import json
import zipfile
from pathlib import Path

from tests.workspaces.repos import make_repository, sh


def write_wheel(folder, name, version, files, needs=()):
    info, path = f"{name}-{version}.dist-info", Path(folder, f"{name}-{version}-py3-none-any.whl")
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {one}" for one in needs)]
    files = files | {
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in (files | {f"{info}/RECORD": "".join(f"{file},,\n" for file in files)}).items():
            wheel.writestr(file, text)
    return path.name


_BACKEND = f"""import zipfile
from pathlib import Path
{inspect.getsource(write_wheel)}
def build_editable(folder, *_, **__):
    return write_wheel(folder, "basket", "1", {{"basket.pth": str(Path("src").resolve())}}, ["kiwi"])
"""


def make_python_project(folder, wheels):
    """`basket`, installed as editable in a .venv that .gitignore doesn't name. It has kiwi 1, though 2 is out."""
    wheels.mkdir()
    for version in "12":
        write_wheel(wheels, "kiwi", version, {"kiwi.py": f"VERSION = {version}"})
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": _BACKEND,
        "requirements.txt": f"--no-index\n--find-links {wheels}\n",
        "src/basket.py": "import kiwi\nprint('whole', kiwi.VERSION)\n",
        ".gitignore": "__pycache__\n",
    }
    make_repository(folder, "mkdir src; touch src/basket.py")
    for name, text in files.items():
        (folder / name).write_text(text)
    sh(folder, "uv venv -q; uv pip install -q -r requirements.txt -e . kiwi==1; rm .venv/.gitignore")
    return folder


def add_node_packages(folder, tarballs):
    """The project then depends on `kiwi`, which has a program of that name, and git ignores its lock file."""
    (tarballs / "package").mkdir(parents=True)
    (tarballs / "package/package.json").write_text(json.dumps({"name": "kiwi", "version": "1.0.0", "bin": "kiwi.js"}))
    (tarballs / "package/kiwi.js").write_text("#!/usr/bin/env node\nconsole.log('kiwi in', __dirname)\n")
    sh(tarballs, "tar czf kiwi.tgz package")
    (folder / ".gitignore").write_text("node_modules\npackage-lock.json\n")
    (folder / "package.json").write_text(json.dumps({"devDependencies": {"kiwi": f"file:{tarballs}/kiwi.tgz"}}))
    sh(folder, "npm install --offline --no-audit --no-fund")
