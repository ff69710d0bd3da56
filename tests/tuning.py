"""A plugin for every pytest, in any environment: hundreds of processes import torch, and run side by side."""

import os

from vlmprep.core.processes import collect_garbage_rarely

collect_garbage_rarely()
os.environ["OMP_NUM_THREADS"] = "1"
