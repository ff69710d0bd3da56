"""A tiny random model of transformers, and Bridge's model of the same architecture with the same weights."""

import contextlib
import sys
import tempfile

import megatron.core
import torch
import transformers

from tests.conformance.inside.cpu_layers import LAYERS

_WIDE = {"initializer_range": 0.2}  # So that a wrong position or pixel moves the loss.
_TEXT = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 151936} | _WIDE
_TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2}
_ROPE = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [4, 2, 2]}
_VISION = {
    "depth": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_heads": 2,
    "out_hidden_size": 64,
} | _WIDE
_TOKENS = {"vision_start_token_id": 151652, "vision_end_token_id": 151653}
_TOKENS |= {"image_token_id": 151655, "video_token_id": 151656}
ARCHITECTURES = {
    "Qwen2.5-VL": (
        "Qwen2_5_VL",
        {"rope_parameters": _ROPE},
        {"fullatt_block_indexes": [1], "tokens_per_second": 2},
    ),
    "Qwen3-VL": (
        "Qwen3VL",
        {"head_dim": 16, "rope_parameters": _ROPE | {"mrope_interleaved": True}},
        {"deepstack_visual_indexes": [0]},
    ),
    "Qwen3.5": (
        "Qwen3_5",
        {
            "head_dim": 64,
            "rope_parameters": _ROPE | {"mrope_interleaved": True, "partial_rotary_factor": 0.25},
            "num_hidden_layers": 4,
            **{f"linear_{side}_head_dim": 16 for side in ("key", "value")},
            **{f"linear_num_{side}_heads": 2 for side in ("key", "value")},
        },
        {},
    ),
}


def run_on_cpu():
    """Call it after `import_recipes`."""
    for name, module in list(sys.modules.items()):
        if name.startswith("megatron."):
            vars(module).update({key: layer for key, layer in LAYERS.items() if key in vars(module)})
            if name.endswith(("layer_specs", "module_specs", "backends")) and hasattr(module, "HAVE_TE"):
                module.HAVE_TE = True
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = torch.cuda.nvtx.range_push = torch.cuda.nvtx.range_pop = lambda *_: None
    torch.Tensor.cuda = lambda self, *_, **__: self
    megatron.core.tensor_parallel.random.CudaRNGStatesTracker.fork = lambda *_: contextlib.nullcontext()
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    megatron.core.parallel_state.initialize_model_parallel(1, 1)
    megatron.core.rerun_state_machine.initialize_rerun_state_machine(mode="disabled")
    # Qwen3.5's linear attention has a path in plain torch, which it takes in deterministic mode.
    megatron.core.ssm.gated_delta_net.common.HAVE_FLA = True


def tiny_models(family):
    from megatron.bridge import AutoBridge
    from megatron.bridge.models.hf_pretrained.causal_lm import PreTrainedCausalLM

    name, text, vision = ARCHITECTURES[family]
    config = getattr(transformers, f"{name}Config")(
        text_config=_TEXT | text, vision_config=_VISION | vision, **_TOKENS
    )
    torch.manual_seed(0)
    reference = getattr(transformers, f"{name}ForConditionalGeneration")(config).eval()
    with tempfile.TemporaryDirectory() as folder:
        reference.save_pretrained(folder)
        bridge = AutoBridge(PreTrainedCausalLM.from_pretrained(folder))
        provider = bridge.to_megatron_provider(load_weights=False)
        vars(provider).update({name: False for name in vars(provider) if name.endswith("_fusion")})
        vars(provider).update(use_cpu_initialization=True, bf16=False, params_dtype=torch.float32)
        vars(provider).update(
            persist_layer_norm=False,
            deterministic_mode=True,
            gdn_kernel_backend="torch",
            mrope_section=_ROPE["mrope_section"],
        )
        provider.finalize()
        model = provider.provide(pre_process=True, post_process=True)
        bridge.load_hf_weights([model])
    return reference, model
