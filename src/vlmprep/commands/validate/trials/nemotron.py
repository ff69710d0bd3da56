"""Nemotron's processor as Bridge's collate calls it, without the Hub's code, which vlmprep never runs.

The tokenizer and the template are the model's. transformers' port of that code sizes the pictures.
"""

from pathlib import Path
from typing import Any

import torch
import transformers

from vlmprep.models.processor_files import ProcessorFiles


class _Frames:
    _is_video_mode = False

    def __init__(self, config: dict[str, Any]) -> None:
        settings = {"norm_mean": [0.5] * 3, "norm_std": [0.5] * 3} | config
        settings.pop("_downsample_factor", None)
        self._port = transformers.NemotronH_Omni_Reasoning_V3VideoProcessor.from_dict(settings)

    def __call__(self, images: list[Any], **_: Any) -> dict[str, Any]:
        frames = [self._port(videos=[[image]])["pixel_values_videos"][0] for image in images]
        sizes = [frame.shape[1:] for frame in frames]
        tokens = [size.numel() // (2 * self._port.patch_size) ** 2 for size in sizes]
        return {"pixel_values": frames, "imgs_sizes": sizes, "num_tokens": tokens}


class NemotronH_Omni_Reasoning_V3Processor:
    """Bridge picks its collate by this name."""

    def __init__(self, folder: str) -> None:
        files = ProcessorFiles(Path(folder))
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self.image_processor = _Frames(files.image_config | files.video_config)
        self._images = transformers.NemotronH_Omni_Reasoning_V3ImageProcessor.from_dict(files.image_config)

    def __call__(self, text: list[str], images: list[Any], **_: Any) -> dict[str, Any]:
        grids = self._images(images=images)["image_grid_hw"].tolist()
        first, *rest = text[0].split("<image>")
        for (rows, columns), after in zip(grids, rest, strict=True):
            first += f"<img>{'<image>' * (rows * columns // 4)}</img>{after}"
        patch = self._images.patch_size
        pixels = [torch.zeros(3, rows * patch, columns * patch) for rows, columns in grids]
        return {"input_ids": self.tokenizer([first])["input_ids"], "pixel_values": pixels}
