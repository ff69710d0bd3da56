"""Loading a sample's images, and repairing those that the trainer would see wrongly."""

import xxhash

from vlmprep.core.rejects import BadRow, Reason, Repair
from vlmprep.core.sample import Image, Part, Sample
from vlmprep.media.image_repair import prepare_image
from vlmprep.media.images import Depth
from vlmprep.media.pages import pages_of
from vlmprep.steps.shapes import Fitter
from vlmprep.steps.step import Stores


def load_images(sample: Sample, stores: Stores, fitter: Fitter, depth: Depth) -> None:
    store = stores(sample.places)
    pages: dict[Part, list[Image]] = {}
    for number, image in enumerate(sample.images):
        try:
            first, *more = pages_of(store.image(image.source))
            if more:
                pages[image] = [image, *(Image(image.source) for _ in more)]
            for page, data in zip(pages.get(image, [image]), [first, *more], strict=True):
                page.picture, repairs = prepare_image(data, depth, fitter.takes_image)
                if repairs:
                    sample.repaired(*repairs)
                if sample.draw is not None:
                    sample.links.append(xxhash.xxh3_64_intdigest(page.picture.data))
        except BadRow as fault:
            raise fault.about(image.source if isinstance(image.source, str) else f"image {number}") from None
    if pages:
        if sample.marked:
            raise BadRow(
                Reason.BAD_BOX, "it is unclear which page of its TIFF a box is on. Give that page alone"
            )
        sample.repaired(Repair.PAGES_SPLIT)
        for turn in sample.turns:
            turn.parts = [each for part in turn.parts for each in pages.get(part, [part])]
