"""Megatron-Bridge's recipes for the families that vlmprep counts for.

recipes.csv is written from Bridge's own recipes, and `make conformance` holds it against them.
"""

import csv
import difflib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from vlmprep.core.errors import UsageError
from vlmprep.models.families import family_named_by
from vlmprep.models.families.family import Family


@dataclass(frozen=True)
class Recipe:
    """A recipe as it is once the launcher has given it Energon data."""

    names: list[str]
    """The shortest first."""
    model: str
    encoder: str
    gpus: int
    gpus_per_node: int
    gpu_multiple: int
    """What its tensor, pipeline, context and expert parallelism need the GPUs to be a multiple of."""
    data_parallel: int
    pipeline_stages: int
    context_parallel: int
    length_multiple: int
    """What context and sequence parallelism need every sequence's length to be a multiple of."""
    global_batch_size: int
    micro_batch_size: int
    pads_to: int
    """The multiple that a batch is rounded up to. 0 if it is padded to the whole length."""
    loader_workers: int
    shuffle_buffer: int
    warmup_iters: int
    save_interval: int
    eval_interval: int
    eval_iters: int
    freezes_language_model: int
    cuda_graphs: list[str]
    """The model's settings that switch them on."""
    limits: dict[str, int]
    """The fields of the budget that it sets."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def mode(self) -> str:
        """As Bridge's launcher spells it."""
        return "pretrain" if "_pretrain_" in self.name else "lora" if "_peft_" in self.name else "sft"

    def is_for(self, model: str) -> bool:
        """A folder is mostly named after its model."""
        return self.model.partition("/")[2].lower() in model.lower()

    def trains(self, family: type[Family] | Family) -> bool:
        own = family_named_by(self.model)
        return own is not None and own.usual_model == family.usual_model


@cache
def all_recipes() -> list[Recipe]:
    recipes = []
    for row in csv.DictReader(files("vlmprep.models").joinpath("recipes.csv").read_text().splitlines()):
        limits = (limit.split("=") for limit in row["limits"].split())
        recipes.append(
            Recipe(
                names=row["names"].split(),
                model=row["model"],
                encoder=row["encoder"],
                cuda_graphs=row["cuda_graphs"].split(),
                limits={name: int(value) for name, value in limits},
                **{name: int(value) for name, value in row.items() if value.isdigit()},
            )
        )
    return recipes


def find_recipe(name: str) -> Recipe:
    by_name = {each: recipe for recipe in all_recipes() for each in recipe.names}
    if name in by_name:
        return by_name[name]
    near = difflib.get_close_matches(name.lower().replace("-", "_"), by_name, n=4, cutoff=0.5)
    families = dict.fromkeys(family.name for r in all_recipes() if (family := family_named_by(r.model)))
    raise UsageError(
        f"--recipe {name} is not one of Megatron-Bridge 0.8.0's recipes for {', '.join(families)}. "
        + (f"The nearest are: {', '.join(near)}. " if near else "")
        + "'vlmprep recipes' lists them. Recipes for text alone "
        "can't read Energon data. For any other, give its --model and --encoder."
    )


def recipes_for(family: type[Family] | Family) -> list[Recipe]:
    return [recipe for recipe in all_recipes() if recipe.trains(family)]


def usual_recipe(
    family: type[Family] | Family, model: str, encoder: str, packs: bool = False
) -> Recipe | None:
    """For the model if there is one, else for its family's usual one; then the plainest and smallest."""

    def drawbacks(recipe: Recipe) -> tuple[object, ...]:
        return (
            not recipe.is_for(model),
            recipe.model != family.usual_model,
            packs and recipe.pipeline_stages > 1,
            recipe.mode == "pretrain",
            recipe.encoder != (family.trainers_encoder() if encoder == "vlmprep" else encoder),
            recipe.gpus,
            recipe.mode != "lora",
            len(recipe.name),
        )

    return min(recipes_for(family), key=drawbacks, default=None)


def require_trains(recipe: Recipe, family: type[Family], model: str) -> None:
    if not recipe.trains(family):
        raise UsageError(
            f"--recipe {recipe.name} trains {recipe.model}, and the processor here is that of {model} "
            f"({family.name}). Add --model {recipe.model}, or a folder with its processor; or choose "
            "another recipe."
        )
