"""Seeded prose, whose words are as unevenly common as those of real text."""

import functools
import itertools
import random

_COMMON = (
    "the of and a in is to image with on that it are what this first second picture shows video "
    "which there two left right red blue green small large person dog cat table street describe frame"
)
_SYLLABLES = [onset + rhyme for onset in "bcdfghlmnprstvw" for rhyme in ("a", "e", "in", "or", "ul", "est")]


@functools.cache
def _vocabulary(size):
    rng = random.Random(0)
    words = _COMMON.split() + ["".join(rng.choices(_SYLLABLES, k=rng.randint(1, 3))) for _ in range(size)]
    return words, list(itertools.accumulate(1 / (rank + 2) ** 1.1 for rank in range(len(words))))


def prose(rng, words, vocabulary=400):
    population, weights = _vocabulary(vocabulary)
    chosen = rng.choices(population, cum_weights=weights, k=words)
    clauses = [" ".join(chosen[start : start + 7]) for start in range(0, words, 7)]
    sentences = [", ".join(clauses[start : start + 2]) for start in range(0, len(clauses), 2)]
    return " ".join(sentence.capitalize() + rng.choice("....?") for sentence in sentences)


def paragraphs(count, vocabulary=400):
    rng = random.Random(1)
    return [prose(rng, 60, vocabulary) for _ in range(count)]
