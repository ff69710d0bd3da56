"""Model families. To add one, write a `Family` in a file here and list it below."""

from vlmprep.tokens.families.family import Family
from vlmprep.tokens.families.kimi_k25 import KimiK25
from vlmprep.tokens.families.qwen2_vl import Qwen2VL
from vlmprep.tokens.families.qwen3_vl import Qwen3VL

FAMILIES: tuple[type[Family], ...] = (Qwen3VL, Qwen2VL, KimiK25)
