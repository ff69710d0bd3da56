"""The report as one self-contained HTML page."""

import json
import tarfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vlmprep.commands.pages import write_html
from vlmprep.commands.stats import charts
from vlmprep.commands.stats.what_if import Curve
from vlmprep.core.conversation import text_of
from vlmprep.core.rejects import BadRow
from vlmprep.core.wording import how_to_save, merge_saving_lines, recipe_encoder_lines
from vlmprep.dataset.format.manifest import Manifest
from vlmprep.dataset.judged import Judged
from vlmprep.media.image_repair import data_uri

_COSTLIEST = 8
_THUMBNAILS = 6
_REJECTS_PER_REASON = 5
_REJECTS_READ = 100_000


def write_page(path: Path, report: dict[str, Any], judged: Judged, curves: list[Curve]) -> None:
    write_html(
        path,
        "stats/page.html",
        pairs=list(_matched_pairs(judged)),
        report=report,
        recipe_encoder=recipe_encoder_lines(report),
        merge_saving=merge_saving_lines(report),
        how_to_save=how_to_save,
        name=judged.setup.path.name,
        charts=[*_histograms(judged), charts.kept_against_length(curves, len(judged))],
        width=charts.WIDTH,
        height=charts.HEIGHT,
        costliest=_costliest(judged),
        inputs=[
            each for selection in judged.setup.selections for each in _inputs(selection.dataset.manifest)
        ],
        rejects=list(_reject_examples(judged)),
    )


def _histograms(judged: Judged) -> Iterator[dict[str, Any]]:
    videos, countable = judged.samples.videos, judged.outcomes.countable
    frames = judged.whole.frames[videos.count > 0] // videos.count[videos.count > 0]
    for title, values, limit in (
        ("Sequence length", judged.whole.length[countable], "seq_length"),
        ("Visual tokens", judged.whole.visual[countable], "max_visual_tokens"),
        ("Supervised tokens", judged.costs.supervised[countable], ""),
        ("Images in a sample", judged.whole.images, "max_num_images"),
        ("Frames in a video", frames, "max_num_frames"),
    ):
        if values.any():
            bound = getattr(judged.setup.budget, limit) if limit in judged.rules.limits else None
            yield charts.histogram(title, values, bound, limit)


def _costliest(judged: Judged) -> list[dict[str, Any]]:
    order = np.argsort(-np.where(judged.outcomes.countable, judged.whole.length, 0), kind="stable")[
        :_COSTLIEST
    ]
    rows: list[dict[str, Any]] = judged.per_sample().take(order).to_pylist()
    for row, place in zip(rows, order.tolist(), strict=True):
        row |= {"thumbnails": [], "text": ""}
        with suppress(OSError, tarfile.TarError, BadRow):  # The counts hold even if its shard has gone.
            contents = judged.contents(place)
            turns = contents.conversation.messages if contents.conversation else []
            row["text"] = "\n".join(f"{turn['role']}: {text_of(turn['content'])[:200]}" for turn in turns[:2])
            frames = [
                frame for video in contents.videos for frame in video[:: max(len(video) // _THUMBNAILS, 1)]
            ]
            row["thumbnails"] = [data_uri(image, 160) for image in (contents.imgs + frames)[:_THUMBNAILS]]
    return rows


def _inputs(manifest: Manifest | None) -> list[dict[str, Any]]:
    return list(manifest.sources.get("inputs", [])) if manifest else []


def _matched_pairs(judged: Judged) -> Iterator[dict[str, Any]]:
    for selection in judged.setup.selections:
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            for pair in json.loads(selection.dataset.folder.matches.read_bytes()):
                yield {name: pair[name] for name in ("key", "reason", "twin", "pictures")}


def _reject_examples(judged: Judged) -> Iterator[dict[str, Any]]:
    shown: Counter[str] = Counter()
    for selection in judged.setup.selections:
        with (
            suppress(FileNotFoundError, ValueError, LookupError),
            selection.dataset.folder.rejects.open("rb") as file,
        ):
            for reject in map(json.loads, islice(file, _REJECTS_READ)):
                shown[reject["reason"]] += 1
                if shown[reject["reason"]] <= _REJECTS_PER_REASON:
                    yield reject
