"""The launch of a Megatron-Bridge recipe."""
