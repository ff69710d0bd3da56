"""Holds what `stats` says of each sample against what `inside/observing.py` sees."""

import json
from collections import Counter

import pytest

from vlmprep import api

SHOW_IN_THE_PROMPT = {"media_moved", "frames_cut", "media_cut", "text_cut"}


def disagreements(said, seen, seq_length):
    fate = said["verdict"] if said["verdict"] in ("dropped", "skipped") else "delivered"
    if seen["outcome"] != fate:
        yield f"it was {seen['outcome']}"
    if {seen["outcome"], fate} != {"delivered"}:
        return
    is_cut = said["sequence_length"] > seq_length
    for name in ("sequence_length", "supervised_tokens", "visual_tokens"):
        expected = min(said[name], seq_length) if name == "sequence_length" else said[name]
        # A trainer's own encoder is counted before its cut.
        if name in seen and (seen[name] > expected if is_cut else seen[name] != expected):
            yield f"{name} was {seen[name]}"
    if is_cut and seen["sequence_length"] != seq_length:
        yield "it was not cut at seq_length"
    keeps_frames = "frames_thinned" not in said["problems"]
    if said["verdict"] in ("ok", "fitted") and (
        seen["faults"] or (keeps_frames and seen.get("as_meant") is False)
    ):
        yield "it is not as meant"
    loses_only_a_newline = said["sequence_length"] == seq_length + 1
    if (
        SHOW_IN_THE_PROMPT.intersection(said["problems"])
        and seen.get("as_meant")
        and not loses_only_a_newline
    ):
        yield "it is as meant"


@pytest.fixture
def held_against_the_trainer(run_module_in, tmp_path):
    """Gives the number of samples by verdict."""

    def run(dataset, ignoring=(), **options):
        report = api.stats(dataset, per_sample=tmp_path / "said.jsonl", **options)
        (tmp_path / "request.json").write_text(json.dumps(report))
        seen = json.loads(run_module_in("bridge", "observing", tmp_path / "request.json").splitlines()[-1])
        said = [json.loads(line) for line in (tmp_path / "said.jsonl").read_text().splitlines()]
        assert {each["key"] for each in said} == set(seen)
        wrong = [
            f"{how}: {each} {seen[each['key']]}"
            for each in said
            if each["key"] not in ignoring
            for how in disagreements(each, seen[each["key"]], report["budget"]["seq_length"])
        ]
        assert not wrong, "\n".join([f"{len(wrong)} differ:", *wrong[:12]])
        return Counter(each["verdict"] for each in said)

    return run
