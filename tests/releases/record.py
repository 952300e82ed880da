"""Keep what a release makes of its program: python tests/releases/record.py tests/releases/NAME

Run it once, with that release installed. Then delete the program and the results of the
release before, and keep its run. tests/test_releases.py holds later releases to them.
"""

import json
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

folder = Path(sys.argv[1]).resolve()
program = runpy.run_path(str(folder / "program.py"))
with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
    shutil.copytree(folder.parent / "given", ".", dirs_exist_ok=True)
    subprocess.run(["weber-mi", *program["RUN"].split()], check=True)
    results = {name: list(map(float, values)) for name, values in program["results"]().items()}
    for command in program["OTHERS"]:
        subprocess.run(["weber-mi", *command.split()], check=True)
    for manifest in Path("run").rglob("*manifest.json"):
        manifest.write_text(manifest.read_text().replace(str(Path.cwd()), "."))
    large = shutil.ignore_patterns("figures", "report.*")
    shutil.copytree("run", folder / "run", ignore=large)
(folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")
