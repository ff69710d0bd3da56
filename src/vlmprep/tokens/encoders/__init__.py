"""The rules of each training encoder. To add one, write a `Rules` in a file here and list it below."""

from vlmprep.tokens.encoders.automodel_kimi import AutomodelKimi
from vlmprep.tokens.encoders.bridge import BridgeHF, BridgeQwen
from vlmprep.tokens.encoders.collates import BridgeInkling, BridgeNemotron, ModelCollate
from vlmprep.tokens.encoders.own import OwnEncoder
from vlmprep.tokens.encoders.processor import BareProcessor
from vlmprep.tokens.encoders.rules import Rules
from vlmprep.tokens.families.collated import CollatedFamily
from vlmprep.tokens.families.family import Family

ENCODERS: dict[str, type[Rules]] = {
    rules.name: rules
    for rules in (
        BridgeQwen,
        BridgeHF,
        BridgeNemotron,
        BridgeInkling,
        AutomodelKimi,
        OwnEncoder,
        BareProcessor,
    )
}


def rules_for(encoder: str, family: type[Family]) -> type[Rules]:
    """`HFTaskEncoder` is a shell around one collate for Qwen, and others for other families."""
    return (
        ModelCollate if encoder == BridgeHF.name and issubclass(family, CollatedFamily) else ENCODERS[encoder]
    )
