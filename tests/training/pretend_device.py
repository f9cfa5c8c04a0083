"""A device that exists only as a mark on tensors, and is as strict as a GPU about mixing."""

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, CPU = torch.device("xpu", 0), torch.device("cpu")
# As on a GPU, these take tensors from both sides.
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}
_INDEXING = {"__getitem__", "__setitem__"}


class MisplacedError(BaseException):
    """No `Exception`, so that nothing in the product can take it for a failure of its own."""


def _storage(tensor):
    return torch.func.debug_unwrap(tensor).untyped_storage()


def _is_there(tensor):
    return getattr(_storage(tensor), "pretend", False)


def _put_there(value):
    for tensor in _tensors(value):
        _storage(tensor).pretend = True
    return value


def _tensors(value):
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


def _names_it(value):
    return isinstance(value, torch.device | str) and str(value).startswith(DEVICE.type)


class PretendDevice(TorchFunctionMode):
    """`operations` counts what was computed on the device."""

    operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu"):
            return self._move(name, *args, **kwargs)
        if name in ("numpy", "__array__") and _is_there(args[0]):
            raise MisplacedError("a tensor on the device was read as a NumPy array")
        if name == "_parse_to":
            return function(*args, **kwargs)
        if (named := kwargs.get("device")) is not None:
            made = function(*args, **kwargs | {"device": CPU})
            if any(made is each for each in args):  # as_tensor
                return self._move("to", made, named)
            return _put_there(made) if _names_it(named) else made

        inputs = _tensors((args, kwargs))
        if not any(map(_is_there, inputs)):
            return function(*args, **kwargs)
        if name not in _MAY_MIX:
            self._check(name, args, inputs)
        self.operations += 1
        result = function(*args, **kwargs)
        return result if name in _MAY_MIX else _put_there(result)

    def _check(self, name, args, inputs):
        """A number on the CPU may join in, and so may an index there."""
        if name in _INDEXING:
            if not _is_there(args[0]):
                raise MisplacedError("a tensor on the CPU was indexed by one on the device")
            inputs = [args[0], *_tensors(args[2:])]
        if name.endswith("_") and not name.endswith("__") and not _is_there(inputs[0]):
            raise MisplacedError(f"{name} wrote from the device to the CPU")
        if any(each.ndim and not _is_there(each) for each in inputs):
            raise MisplacedError(f"{name} got tensors from both the CPU and the device")

    def _attribute(self, getter, tensor):
        value, name = getter(tensor), getter.__self__.__name__
        if name not in ("device", "is_cpu", "grad") or not _is_there(tensor):
            return value
        return {"device": DEVICE, "is_cpu": False, "grad": _put_there(value)}[name]

    def _move(self, name, tensor, *args, **kwargs):
        wanted = [CPU] if name == "cpu" else [*args, kwargs.get("device")]
        places = (
            _is_there(each) if isinstance(each, Tensor) else _names_it(each)
            for each in wanted
            if isinstance(each, Tensor | torch.device | str)
        )
        there = next(places, _is_there(tensor))
        args, kwargs = tree_map(lambda each: CPU if _names_it(each) else each, (args, kwargs))
        moved = tensor.to(*args, **kwargs) if name == "to" else tensor
        if moved is tensor and there != _is_there(tensor):
            moved = tensor.clone()
        return _put_there(moved) if there else moved


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def on_the_device(trainer_class):
    def make(**arguments):
        hardware = {"accelerator": _Accelerator(), "strategy": SingleDeviceStrategy(DEVICE)}
        return trainer_class(**arguments | hardware)

    return make
