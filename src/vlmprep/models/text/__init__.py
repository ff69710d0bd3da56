"""Rendering a prompt, finding its answers, and counting its tokens."""
