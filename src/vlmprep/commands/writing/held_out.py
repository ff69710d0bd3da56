"""Which samples are drawn for val. Those that share a picture or a clip stay on one side."""

import numpy as np

from vlmprep.core.arrays import Bools, Ints, first_alike

_LARGEST_GROUP = 1.5
"""Of the samples that val is to have. A larger group is trained on."""


def held_out(draws: Ints, owners: Ints, links: Ints, fraction: float) -> Bools:
    """`links` are hashes of media, each shown by the sample in `owners`. Equal `draws` are linked too."""
    count, wanted = len(draws), fraction * len(draws)
    owners, links = _numbered(owners, links)
    groups = _groups(draws, owners, links)
    if np.count_nonzero(np.bincount(groups)[groups] <= _LARGEST_GROUP * wanted) < wanted / 2 and wanted >= 1:
        # Nearly all hang together. A logo tells nothing about an answer, so it may be on both sides.
        shown = np.bincount(links)[links]
        is_logo = shown > max(_LARGEST_GROUP * wanted, 1)
        is_logo &= (shown > count / 2) | _accompanies(owners, links, is_logo)
        groups = _groups(draws, owners[~is_logo], links[~is_logo])

    sizes, first_draws = np.bincount(groups, minlength=count), draws.copy()
    np.minimum.at(first_draws, groups, draws)
    # A sample that shares nothing goes by its own draw, as in Bridge's script.
    taken = (sizes == 1) & (draws / 2**64 < fraction)
    in_turn = np.argsort(first_draws, kind="stable")
    in_turn = in_turn[(sizes[in_turn] > 0) & (sizes[in_turn] <= _LARGEST_GROUP * wanted)]

    def take(candidates: Ints, room: float) -> float:
        chosen = candidates[np.cumsum(sizes[candidates]) - sizes[candidates] / 2 <= room]
        taken[chosen] = True
        return float(room - sizes[chosen].sum())

    lacking = take(in_turn[sizes[in_turn] > 1], fraction * sizes[sizes > 1].sum())
    if lacking > max(wanted / 2, 1):
        take(in_turn[~taken[in_turn]], wanted - sizes[taken].sum())
    return np.asarray(taken[groups])


def _numbered(owners: Ints, links: Ints) -> tuple[Ints, Ints]:
    """Each pair once, with the links numbered."""
    order = np.lexsort((owners, links))
    owners, links = owners[order], links[order]
    is_new_link = np.diff(links, prepend=links[:1]) != 0
    is_new = is_new_link | (np.diff(owners, prepend=-1) != 0)
    return owners[is_new], np.cumsum(is_new_link)[is_new]


def _accompanies(owners: Ints, links: Ints, is_common: Bools) -> Bools:
    """Whether most samples that show a link also show a rare one."""
    has_rare = np.isin(owners, owners[~is_common])
    return np.asarray(np.bincount(links, has_rare)[links] > np.bincount(links)[links] / 2)


def _groups(draws: Ints, owners: Ints, links: Ints) -> Ints:
    """For each sample, the first of all those that it is linked to, however indirectly."""
    is_shared = np.bincount(links)[links] > 1
    owners, links = owners[is_shared], links[is_shared]
    groups = first_alike(draws)
    while True:
        least = np.full(links.max(initial=0) + 1, len(draws))
        np.minimum.at(least, links, groups[owners])
        if (groups[owners] == least[links]).all():
            return groups
        np.minimum.at(groups, groups[owners], least[links])
        while (groups[groups] != groups).any():
            groups = groups[groups]
