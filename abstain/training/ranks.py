"""Which process of a DDP run this is, known before there is a Trainer."""

import os


def is_main_rank() -> bool:
    """From what torchrun, srun or Lightning's own launcher tells the processes that it starts."""
    names = ["RANK"] if "RANK" in os.environ else ["LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"]
    return all(os.environ.get(name, "0") == "0" for name in names)
