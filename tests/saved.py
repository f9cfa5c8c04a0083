"""A run's saved outputs, read from the documented files without abstain's reader."""

from types import SimpleNamespace

from safetensors.torch import load_file


def saved_outputs(run, name):
    """Return the tensors of "val", "test" or a further test set, and which answers are wrong."""
    folder = "outputs" if name in ("val", "test") else "shifts"
    tensors = load_file(run.folder / folder / f"{name}.safetensors")
    return SimpleNamespace(**tensors, wrong=tensors["answer"] != tensors["target"])
