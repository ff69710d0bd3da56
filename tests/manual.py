"""Running a page of the manual, in a folder that has the sources which it names."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.factories.examples import write_examples
from tests.factories.hub import COMMIT, serving
from tests.support import PROJECT
from vlmprep.options.groups import DEFAULT_MODEL

PAGES = {"README.md": PROJECT / "README.md"} | {
    str(path.relative_to(PROJECT / "docs")): path for path in sorted(PROJECT.glob("docs/**/*.md"))
}
_INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def is_set_up(code):
    """Such a block is what CI itself does."""
    return code.startswith(("pip ", "make "))


def run_page(page, folder, model, after_each=lambda: None):
    """`model` stands in for the default one, in the Hub's cache."""
    cached = folder / "cache" / "hub" / f"models--{DEFAULT_MODEL.replace('/', '--')}"
    shutil.copytree(model, cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(COMMIT)
    write_examples(folder)
    runnable = [(language, code) for language, code in blocks(page) if not is_set_up(code)]
    assert runnable
    with serving(folder / "Mantis-Instruct", "TIGER-Lab/Mantis-Instruct") as (address, _):
        env = os.environ | {"HF_HOME": str(folder / "cache"), "HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0"}
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        for language, code in runnable:
            command = [*_INTERPRETERS[language], code]
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, code + done.stdout + done.stderr
            assert "estimates" not in done.stderr
            after_each()
