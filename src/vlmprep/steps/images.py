"""Loading a sample's images, and repairing those that the trainer would see wrongly."""

import xxhash

from vlmprep.core.rejects import BadRow
from vlmprep.core.sample import Sample
from vlmprep.media.image_repair import prepare_image
from vlmprep.media.images import Depth
from vlmprep.steps.shapes import Fitter
from vlmprep.steps.step import Stores


def load_images(sample: Sample, stores: Stores, fitter: Fitter, depth: Depth) -> None:
    store = stores(sample.places)
    for number, image in enumerate(sample.images):
        try:
            image.picture, repairs = prepare_image(store.image(image.source), depth, fitter.takes_image)
        except BadRow as fault:
            raise fault.about(image.source if isinstance(image.source, str) else f"image {number}") from None
        if repairs:
            sample.repaired(*repairs)
        if sample.draw is not None:
            sample.links.append(xxhash.xxh3_64_intdigest(image.picture.data))
