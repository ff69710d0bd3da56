"""Gemma 3. Bridge never asks for pan and scan, so every image is one square."""

from typing import ClassVar

import numpy as np

from vlmprep.core.arrays import Ints
from vlmprep.models.families.collated import AS_FRAMES, CollatedChat, CollatedFamily, VideoSupport
from vlmprep.models.families.family import Processing

_IMAGE = ("<start_of_image>", "<image_soft_token>", "<end_of_image>")


class Gemma3(CollatedFamily):
    name = "Gemma 3"
    processor_classes = ("Gemma3Processor",)
    hub_id = r"gemma-3-"
    usual_model = "google/gemma-3-4b-it"
    video = VideoSupport.LEFT_OUT
    size_sets_cost = False
    image_fields = ("pixel_values",)
    token_types = "token_type_ids"
    own_chat: ClassVar = AS_FRAMES | {"turn_start": "<start_of_turn>", "media_start": "<start_of_image>"}
    chat = CollatedChat(
        answer_start="<start_of_turn>model\n",
        answer_end="<end_of_turn>",
        image_tag="<start_of_image>",
        image_text="\n\n" + "".join(_IMAGE) + "\n\n",
        image_token="<image_soft_token>",
        video_token="",
        unsupervised=("<pad>", *_IMAGE),
        control_tokens=("<bos>", "<eos>", "<pad>", "<start_of_turn>", "<end_of_turn>", *_IMAGE),
    )

    def __init__(self, processing: Processing) -> None:
        self._tokens = processing.processor.get("image_seq_length", 256)
        self._size = processing.image.get("size") or {"width": 896, "height": 896}

    def image_size(
        self, width: Ints, height: Ints, min_pixels: int | None = None, max_pixels: int | None = None
    ) -> tuple[Ints, Ints]:
        return np.full_like(width, self._size["width"]), np.full_like(height, self._size["height"])

    def image_tokens(
        self, width: Ints, height: Ints, min_pixels: int | None = None, max_pixels: int | None = None
    ) -> Ints:
        return np.full_like(width, self._tokens)
