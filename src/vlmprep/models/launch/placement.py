"""The GPUs and nodes that a recipe runs on."""

import math
from dataclasses import dataclass
from typing import Self

from vlmprep.core.errors import UsageError
from vlmprep.models.recipes import Recipe
from vlmprep.options.declaring import require


@dataclass(frozen=True)
class Placement:
    gpus: int
    nodes: int
    data_parallel: int

    @classmethod
    def of(cls, recipe: Recipe, gpus: int | None, nodes: int | None) -> Self:
        gpus = gpus or (nodes * recipe.gpus_per_node if nodes else recipe.gpus)
        if gpus % recipe.gpu_multiple:
            raise UsageError(
                f"{recipe.name} spreads its model over {recipe.gpu_multiple} GPUs, and the launch has "
                f"{gpus}. Give --gpus a multiple of that, or another --recipe: see 'vlmprep recipes'."
            )
        nodes = nodes or math.ceil(gpus / recipe.gpus_per_node)
        require(gpus % nodes == 0, "gpus", gpus, f"a multiple of --nodes, which is {nodes}")
        return cls(gpus, nodes, gpus * recipe.data_parallel // recipe.gpus)

    def starter(self) -> list[str]:
        """The words that start a Python file on every GPU."""
        if self.nodes == 1:
            return ["torchrun", "--standalone", f"--nproc_per_node={self.gpus}"]
        each = self.gpus // self.nodes  # Bridge takes each rank's place from Slurm.
        return [
            "srun",
            f"--nodes={self.nodes}",
            f"--ntasks-per-node={each}",
            f"--gpus-per-node={each}",
            "python",
        ]
