"""The rules of each training encoder. To add one, write a `Rules` in a file here and list it below."""

from vlmprep.tokens.encoders.automodel_kimi import AutomodelKimi
from vlmprep.tokens.encoders.bridge import BridgeHF, BridgeQwen
from vlmprep.tokens.encoders.own import OwnEncoder
from vlmprep.tokens.encoders.processor import BareProcessor
from vlmprep.tokens.encoders.rules import Rules

ENCODERS: dict[str, type[Rules]] = {
    rules.name: rules for rules in (BridgeQwen, BridgeHF, AutomodelKimi, OwnEncoder, BareProcessor)
}
