"""Windows and filters: buffers that follow from a layer's arguments, until they are changed."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import HALF, REAL, like_input, working_dtype
from .._core.context import is_autocast, is_eager, is_plain
from .._core.errors import ArgumentError, ArgumentTypeError
from ._common import Layer


class LayerWithConstants(Layer):
    """A module with windows or filters, which follow from its arguments.

    They are buffers, but enter `state_dict` only once changed, and are restored from an original
    after each cast or move. So `.half()` does not round them, and `to_empty()` does not lose them.
    """

    def __init__(self) -> None:
        super().__init__()
        self._cast = torch.get_default_dtype()  # what the layer was last cast to
        self._originals: dict[str, Tensor] = {}

    def _register_constant(self, name: str, value: Tensor) -> None:
        if isinstance(value, torch.nn.Parameter):
            self.register_parameter(name, value)
            return
        self._originals[name] = value.detach().clone()
        self.register_buffer(
            name, self._restored(name, value.detach(), torch.empty(0)), persistent=False
        )

    def _constant(self, name: str, input: Tensor) -> Tensor:
        """A constant on the input's device and in its precision: nobody calls `.to()` on a loss."""
        value: Tensor = getattr(self, name)
        if not isinstance(input, Tensor) or input.dtype not in REAL:
            return value
        dtype = working_dtype(input.dtype, complex=False)
        if (value.device == input.device and value.dtype == dtype) or name not in self._constants():
            return value
        if value.device == input.device or not (is_eager() and is_plain(input)):
            return self._restored(name, value, input)
        with torch.inference_mode(False):  # a later call may save it for backward
            value = self._restored(name, value, input)
        setattr(self, name, value)  # so it goes to a GPU only once
        return value

    def _as_feature(self, result: Tensor, input: Tensor) -> Tensor:
        """A spectrogram spans more than half precision holds. So it takes the input's dtype only
        in a layer that was cast; and not under autocast, where the next layer casts for itself."""
        return (
            like_input(result, input) if self._cast in HALF and not is_autocast(input) else result
        )

    def _constants(self) -> list[str]:
        """Those that the user has not replaced by a parameter."""
        buffers = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        return [name for name in self._originals if name in buffers]

    def _restored(self, name: str, current: Tensor, like: Tensor) -> Tensor:
        """The original for `like`, but for whatever the user has changed in `current`."""
        dtype, original = working_dtype(like.dtype, complex=False), self._originals[name]

        def moved(x: Tensor) -> Tensor:
            return x.to(dtype).to(like.device, copy=True)  # in this order: MPS has no float64

        if current.is_meta:
            return moved(original)
        if current.shape != original.shape:
            return moved(current)
        kept = current == original.to(current.dtype).to(current.device)
        return torch.where(kept.to(like.device), moved(original), moved(current))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = {name: getattr(self, name) for name in self._constants()}
        super()._apply(fn, recurse)
        self._cast = fn(torch.empty(0, dtype=self._cast, device="cpu")).dtype
        for name, old in before.items():
            if getattr(self, name) is not old:
                setattr(self, name, self._restored(name, old, getattr(self, name)))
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
            if is_plain(value) and not torch.equal(value, self._originals[name].to(value)):
                destination[prefix + name] = value if keep_vars else value.detach()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # torch hands each module its own copy of the dict, and last of all the list of errors.
        *_, errors = args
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
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _load_constant(self, name: str, key: str, value: Tensor) -> None:
        current, value = (
            getattr(self, name),
            arguments.tensor("load_state_dict", key, value, real=True),
        )
        if value.shape != current.shape:
            raise ArgumentError(
                f"size mismatch for {key}: the checkpoint has shape {tuple(value.shape)}, and "
                f"this layer {tuple(current.shape)}."
            )
        device = value.device if current.is_meta else current.device
        setattr(self, name, value.detach().to(device, current.dtype, copy=True).contiguous())
