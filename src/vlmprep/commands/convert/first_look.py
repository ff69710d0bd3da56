"""Mistakes that the first rows give away, and that would otherwise cost a whole run."""

import logging
import os
import shlex
from contextlib import suppress
from pathlib import Path

from vlmprep.commands.convert.settings import ConversionSettings
from vlmprep.core.errors import StorageError, UsageError
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.models.target import Target
from vlmprep.sources.archives.clip_sources import are_animations
from vlmprep.sources.archives.media_store import MediaStore, MediaStores
from vlmprep.sources.archives.paths import tidy
from vlmprep.sources.archives.places import MediaPlaces
from vlmprep.sources.archives.spill import Spill
from vlmprep.sources.find.listing import list_folder
from vlmprep.sources.find.presets import Preset
from vlmprep.sources.mapping.row import Row
from vlmprep.sources.samples import split_of
from vlmprep.sources.survey import Survey
from vlmprep.steps.clips import NEEDS_SOURCE_FPS
from vlmprep.storage.paths import is_remote, path_of

log = logging.getLogger(__name__)
_ENOUGH_TO_BLAME_THE_ROOT = 5
_MOST_NEIGHBOURS = 100


def check_video_is_trainable(survey: Survey, target: Target) -> None:
    has_clips = [] if target.takes_video else [bool(row.clips) for _, row in survey.first_rows()]
    fault = f"Megatron-Bridge can't train {target.family.name} on video with the {target.encoder} encoder"
    if has_clips and all(has_clips):
        raise UsageError(
            f"{fault}, and each of the first rows has a video. Give --model or --recipe one that takes "
            "video: docs/models.md lists them."
        )
    if any(has_clips):
        log.warning(f"{fault}, and some rows have a video. To leave them out, add --over-budget drop.")


def check_first_rows(survey: Survey, settings: ConversionSettings) -> None:
    faults: list[tuple[str, BadRow | None, MediaPlaces]] = []
    found, prefix, stores = False, None, MediaStores(Spill(Path))
    for file, row in survey.first_rows():
        store = stores[survey.places[file.places_of(split_of(file, row, settings))]]
        if settings.source_fps is None:
            _refuse_frames(row, store)
        for reference in [] if found else row.references():
            try:
                found = found or isinstance(reference, bytes) or store.has(store.path_of(reference))
            except BadRow as fault:
                faults.append((str(reference), fault, store.places))
                prefix = prefix or _prefix_before_copy(str(reference), store)
            else:
                if not store.places.streamed:  # Only streaming would tell.
                    faults.append((str(reference), None, store.places))
    if found:
        return
    if prefix:
        raise UsageError(
            f"The rows name media outside the media roots, such as {faults[0][0]}. To use the copies that "
            f"are inside, add --strip-prefix {shlex.quote(prefix)}, or give --image-template."
        )
    if missing := [fault for fault in faults if fault[1] is None]:
        path, _, places = missing[0]
        raise UsageError(
            f"None of the media of the first rows can be found: {path} is not in {places.describe()}. "
            f"{_likely_cause(tidy(path), places, settings.source.preset)}{_about_ids(survey, path)}"
        )
    outside = [fault for _, fault, _ in faults if fault and fault.reason is Reason.UNSAFE_PATH]
    if len(outside) >= _ENOUGH_TO_BLAME_THE_ROOT:
        raise UsageError(f"The media of the first rows lie outside the media roots: {outside[0].detail}")


def _prefix_before_copy(reference: str, store: MediaStore) -> str | None:
    for cut in (at for at, letter in enumerate(reference, 1) if letter == "/"):
        with suppress(BadRow):
            if store.has(store.path_of(reference[cut:])):
                return reference[:cut]
    return None


def _about_ids(survey: Survey, path: str) -> str:
    file = survey.files[0]
    if "." in os.path.basename(path) or not (file.reading.names_by_number and file.media_seen):
        return ""
    column = file.media_seen[-1]
    kind = file.reading.media_columns[column]
    example = f"{{{{ {column} }}}}.{'mp4' if kind == 'video' else 'jpg'}"
    return (
        f" The column {column} was taken for the file's name. To build that from it, give "
        f'--{kind}-template, as in "{kind}s/{example}". For text alone, add --text-only.'
    )


def _refuse_frames(row: Row, store: MediaStore) -> None:
    for clip in (clip for clip in row.clips if not (clip.fps or clip.unclear_fps or clip.stored)):
        with suppress(BadRow):
            if isinstance(clip.source, tuple):
                if not are_animations(clip, store):
                    raise UsageError(NEEDS_SOURCE_FPS.format("A row's video") + ".")
            elif isinstance(clip.source, str):
                path = store.path_of(clip.source)
                if not store.has_file(path) and store.has(path):
                    raise UsageError(NEEDS_SOURCE_FPS.format(path) + ".")


def _likely_cause(path: str, places: MediaPlaces, preset: Preset) -> str:
    for root in map(path_of, places.roots):
        listing = list_folder(root, depth=path.count("/") + 3)
        for name, cause in listing.unreadable.items():
            if f"{path}/".startswith(f"{name}/"):
                return f"{root / name} {cause}. Mount or restore it."
        for name in listing.files:
            for form in (form for form in (name, os.path.splitext(name)[0]) if form.endswith("/" + path)):
                return f"It is under {root}/{form.removesuffix('/' + path)}: give that with --media-root."
    # Annotations often have a folder of their own, beside that of the media.
    for above in path_of(places.base or places.roots[0]).parents[:2]:
        with suppress(OSError, ValueError, StorageError):  # They may be another's.
            for folder in (above, *sorted(above.glob("*/"))[:_MOST_NEIGHBOURS]):
                if (folder / path).exists() if is_remote(folder) else os.path.exists(folder / path):
                    return f"It is under {folder}: add --media-root {shlex.quote(str(folder))}"
    return (Preset if places.has_archives else preset).without_archives
