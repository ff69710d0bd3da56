"""Run samples through a real Energon loader and task encoder: the last step of `vlmprep validate`.

    PYTHON -P trial.py REQUEST.json RESULT.jsonl

PYTHON may be a trainer's interpreter in which vlmprep is not installed.
"""

import importlib.util
import json
import sys
from pathlib import Path


def load_own_package() -> None:
    """Make this copy of vlmprep importable, without exposing the packages that are installed beside it."""
    spec = importlib.util.spec_from_file_location(
        "vlmprep", Path(__file__).resolve().parents[2] / "__init__.py"
    )
    assert spec is not None and spec.loader is not None
    sys.modules["vlmprep"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def main(request_file: str, result_file: str) -> None:
    load_own_package()
    from vlmprep.core.processes import collect_garbage_rarely

    collect_garbage_rarely()
    from vlmprep.commands.validate.trials.request import TrialRequest
    from vlmprep.commands.validate.trials.run import run_trial

    request = TrialRequest.from_json(json.loads(Path(request_file).read_text(encoding="utf-8")))
    # Line by line, so that the results so far outlast a crash.
    with open(result_file, "w", encoding="utf-8", buffering=1) as results:
        for line in run_trial(request):
            print(json.dumps(line), file=results)


if __name__ == "__main__":
    main(*sys.argv[1:])
