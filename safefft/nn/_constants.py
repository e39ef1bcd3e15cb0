"""Windows and filters: buffers that follow from a layer's arguments, until they are changed."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import HALF, REAL, like_input, working_dtype
from .._core.context import is_autocast, is_eager, is_plain
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.torch_internals import BUFFERS
from ._common import Constant, InEachPrecision, Layer


def _moved(x: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    return x.to(dtype).to(device, copy=True)  # in this order: MPS has no float64


class LayerWithConstants(Layer):
    """A module with windows or filters, which follow from its arguments.

    They are buffers, but enter `state_dict` only if learned or changed, and are restored from an
    original after each cast or move. So `.half()` does not round them, `.double()` makes them
    exact, and `to_empty()` does not lose them.
    """

    _version = 2  # of a state. From 2 on, a constant that it lacks is known to be the original

    def __init__(self) -> None:
        super().__init__()
        self._cast = torch.get_default_dtype()  # what the layer was last cast to
        self._originals: dict[str, Constant] = {}

    def _register_constant(self, name: str, value: Constant) -> None:
        if isinstance(value, torch.nn.Parameter):
            self.register_parameter(name, value)
            return
        self._originals[name] = value.detach().clone() if isinstance(value, Tensor) else value
        like = torch.empty(0)
        original = self._original(name, working_dtype(like.dtype, complex=False), like.device)
        self.register_buffer(name, original, persistent=False)

    def _original(self, name: str, dtype: torch.dtype, device: torch.device) -> Tensor:
        value = self._originals[name]
        if isinstance(value, InEachPrecision):
            value = value.float64 if dtype == torch.float64 else value.float32
        return _moved(value, dtype, device)

    def _constant(self, name: str, input: Tensor) -> Tensor:
        """A constant on the input's device and in its precision: nobody calls `.to()` on a loss."""
        value: Any = getattr(self, BUFFERS, {}).get(name)
        value = getattr(self, name) if value is None else value
        if not isinstance(input, Tensor) or input.dtype not in REAL:
            return value
        dtype = torch.float64 if REAL[input.dtype] == torch.float64 else torch.float32
        if (value.device == input.device and value.dtype == dtype) or name not in self._constants():
            return value
        is_copy_kept = is_eager() and is_plain(input) and not value.requires_grad
        # One on a GPU stays there, since a CUDA graph may read it.
        if value.device == input.device or value.is_cuda or not is_copy_kept:
            return self._restored(name, value, input)
        with torch.inference_mode(False):  # a later call may save it for backward
            value = self._restored(name, value, input)
        setattr(self, name, value)  # so it goes to a GPU only once
        return value

    def _numbered(self, kind: str, count: int, input: Tensor) -> list[Tensor]:
        """`_constant` for `kind_0`, `kind_1` and so on."""
        return [self._constant(f"{kind}_{i}", input) for i in range(count)]

    def _as_feature(self, result: Tensor, input: Tensor) -> Tensor:
        """A spectrogram spans more than half precision holds. So it takes the input's dtype only
        in a layer that was cast; and not under autocast, where the next layer casts for itself."""
        is_cast = self._cast in HALF and not is_autocast(input)
        return like_input(result, input) if is_cast else result

    def _constants(self) -> list[str]:
        """Those that the user has not replaced by a parameter."""
        buffers = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        return [name for name in self._originals if name in buffers]

    def _restored(self, name: str, current: Tensor, like: Tensor) -> Tensor:
        """`current` for `like`: the original if it is unchanged, which passes on its gradient."""
        dtype, device = working_dtype(like.dtype, complex=False), like.device
        original = self._original(name, dtype, device)
        if current.is_meta:
            return original
        value = _moved(current, dtype, device)
        if value.shape != original.shape:
            return value
        is_unchanged = (current == self._original(name, current.dtype, current.device)).all()
        return torch.where(is_unchanged.to(device), original + (value - value.detach()), value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = {name: getattr(self, name) for name in self._constants()}
        super()._apply(fn, recurse)
        self._cast = fn(torch.empty(0, dtype=self._cast, device="cpu")).dtype
        for name, old in before.items():
            if getattr(self, name) is not old:
                new = self._restored(name, old.detach(), getattr(self, name))
                setattr(self, name, new.requires_grad_(old.requires_grad))
        return self

    def _foreign_keys(self) -> Mapping[str, str]:
        """Where the torchaudio or auraloss module of the same name saves which constant."""
        return {}

    def _from_foreign(self, name: str, value: Tensor) -> Tensor:
        """What was saved under one of `_foreign_keys`, in this layer's layout."""
        return value

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._constants():
            value = getattr(self, name)
            if value.requires_grad or self._is_changed(name):
                destination[prefix + name] = value if keep_vars else value.detach()

    def _is_changed(self, name: str) -> bool:
        x = getattr(self, name)
        return is_plain(x) and not torch.equal(x, self._original(name, x.dtype, x.device))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # torch hands each module its own copy of the dict.
        metadata, _, missing_keys, _, errors = args
        for key, name in self._foreign_keys().items():
            if prefix + key in state_dict and getattr(self, name, None) is not None:
                value = self._from_foreign(name, state_dict.pop(prefix + key))
                first = state_dict.setdefault(prefix + name, value)
                if first is not value and not torch.equal(first, value):
                    errors.append(f"{prefix + key} differs from another value for {name}")
        for name in self._constants():
            if prefix + name in state_dict:
                try:
                    self._load_constant(name, prefix + name, state_dict.pop(prefix + name))
                except (ArgumentError, ArgumentTypeError) as error:
                    errors.append(str(error))
            elif self._is_changed(name):
                # A plain dict has no version, and may hold only another part of a larger model.
                version = metadata.get("version", None if prefix else self._version)
                if version is None:
                    missing_keys.append(prefix + name)
                elif version >= 2:
                    x = getattr(self, name)
                    self._set_constant(name, self._original(name, x.dtype, x.device))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _load_constant(self, name: str, key: str, value: Tensor) -> None:
        current = getattr(self, name)
        value = arguments.tensor("load_state_dict", key, value, real=True)
        if value.shape != current.shape:
            raise ArgumentError(
                f"size mismatch for {key}: the checkpoint has shape {tuple(value.shape)}, and "
                f"this layer {tuple(current.shape)}."
            )
        self._set_constant(name, value)

    def _set_constant(self, name: str, value: Tensor) -> None:
        current = getattr(self, name)
        device = value.device if current.is_meta else current.device
        value = _moved(value.detach(), current.dtype, device).contiguous()
        if current.requires_grad and (current.shape, current.device) == (value.shape, device):
            current.detach().copy_(value)  # an optimizer may hold it
        else:
            setattr(self, name, value.requires_grad_(current.requires_grad))
