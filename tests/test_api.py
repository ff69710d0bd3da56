"""The Python API: its types, and rows that come from Python."""

import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import typer
from PIL import Image

from tests.factories.images import decode, encode, jpeg, photo
from tests.factories.sources import row
from tests.support import by_id, file_names, reasons, stored
from vlmprep import UsageError, api
from vlmprep.cli.app import app


def test_every_flag_is_a_keyword_with_a_type():
    for name, command in typer.main.get_command(app).commands.items():
        function = getattr(api, name.replace("-", "_"))
        keywords = inspect.signature(function).parameters
        assert {parameter.name for parameter in command.params} - {"json"} <= keywords.keys()
        assert all(each.annotation is not each.empty for each in keywords.values())
        assert ">>> " in function.__doc__


def test_mypy_checks_a_users_script(tmp_path):
    lines = [
        "from vlmprep import api",
        "rows: int = api.decode_frames('a', 'b', fps=1, max_num_frames=None)['written']['train']",
        "api.prepare('a', 'b', seq_lenght=5)",
        "api.prepare('a', 'b', over_budget='cut')",
        "api.stats('a')['verdict']",
        "ok: str = api.validate('a')['ok']",
    ]
    (tmp_path / "script.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "script.py"]
    report = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert [line.split(":")[1] for line in report if ": error:" in line] == ["3", "4", "5", "6"], report


def test_results_have_the_fields_that_their_types_name(prepare, out, tmp_path, model):
    results = {
        api.prepare: prepare(row(n, image=jpeg()) for n in range(40)),
        api.status: api.status(out),
        api.stats: api.stats(out),
        api.validate: api.validate(out, real_samples="none"),
        api.show: api.show(out, "rows__000000"),
        api.blend: api.blend([out], tmp_path / "blend.yaml"),
        api.train_command: api.train_command(out),
        api.copy_processor: api.copy_processor(model, tmp_path / "copy"),
    }
    for function, result in results.items():
        kind = inspect.signature(function).return_annotation
        assert type(result) is dict
        assert kind.__required_keys__ <= result.keys() <= kind.__annotations__.keys(), function


@pytest.mark.parametrize(
    ("mistake", "error"),
    [({"seq_lenght": 5}, TypeError), ({"fps": 0}, UsageError), ({"layout": "x"}, UsageError)],
)
def test_a_mistake_leaves_the_earlier_job_as_it_was(prepare, out, mistake, error):
    prepare([row("first")], download_only=True)
    before = file_names(out)
    with pytest.raises(error):
        prepare([row("second")], overwrite=True, **mistake)
    assert file_names(out) == before
    assert api.resume(out)["published"] and list(by_id(out)) == ["first"]


def test_threads_do_not_share_a_worker(prepare, tmp_path):
    def convert(name):
        prepare((row(f"{name}{n}") for n in range(200)), tmp_path / name, max_samples_per_tar=10)
        return set(by_id(tmp_path / name))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(convert, "ab")) == [{f"{name}{n}" for n in range(200)} for name in "ab"]


def test_pillow_images_of_every_kind(prepare, out, tmp_path):
    data = jpeg(320, 240)
    (tmp_path / "a.jpg").write_bytes(data)
    loaded, drawn_on, closed = Image.open(tmp_path / "a.jpg"), decode(data), decode(data)
    loaded.load()
    drawn_on.paste("red", (0, 0, 64, 64))
    closed.close()
    images = {
        "opened": decode(data),
        "loaded": loaded,
        "drawn on": drawn_on,
        "closed": closed,
        "cmyk": Image.new("RGB", (64, 64), "red").convert("CMYK"),
        "float": Image.fromarray(np.full((8, 8), 0.5, np.float32)),
    }
    prepare(row(name, image=image) for name, image in images.items())
    kept = {name: sample["jpgs"][0] for name, sample in by_id(out).items()}
    assert kept["opened"] == kept["loaded"] == data
    assert len(kept["drawn on"]) < 1.2 * len(data) and decode(kept["drawn on"]).getpixel((9, 9))[0] > 240
    assert decode(kept["cmyk"]).getpixel((0, 0)) == (255, 0, 0) and "float" in kept
    assert reasons(out) == {"closed": "malformed_row"}


def test_media_from_python_lie_on_disk_once_besides_the_shards(prepare, out):
    images = [encode(photo(640, 480, seed, grain=40), quality=95) for seed in range(20)]
    prepare(row(n, image=image) for n, image in enumerate(images))
    size = sum(path.stat().st_size for path in out.rglob("*") if "processor" not in path.parts)
    assert size < 2.1 * sum(map(len, images))
    assert [sample["jpgs"][0] for sample in stored(out).values()] == images


def test_rows_from_python_keep_their_subset(prepare, out, tmp_path):
    rows = [row("a", subset="pets"), row("b", subset="birds"), row("c")]
    prepare(rows)
    assert list(api.stats(out)["subsets"]) == ["birds", "default", "pets"]
    prepare(rows, tmp_path / "pets", subset="pets")
    assert api.stats(tmp_path / "pets")["subsets"]["pets"]["samples"] == 2
