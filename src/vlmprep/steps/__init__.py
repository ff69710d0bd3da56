"""A Sample in, a Sample out. `pipeline.py` lists the steps."""
