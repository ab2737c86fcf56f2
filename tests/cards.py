"""Stand-ins for GPUs: two pretend cards that keep torch's rules, and a count of bytes on the meta device."""

import weakref
from contextlib import contextmanager
from unittest.mock import patch

import torch
import transformers
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fairtab.models.loading import for_scoring
from fairtab.models.local import _PASS_TOKENS, LocalModel
from fairtab.models.scoring import Budget

HOST = torch.device("cpu")
CARDS = ("cpu:1", "cpu:2")
SHAPES = {
    "llama8b": transformers.LlamaConfig(
        vocab_size=128_256, intermediate_size=14_336, num_key_value_heads=8, max_position_embeddings=8192
    ),
    "mistral7b": transformers.MistralConfig(sliding_window=None),
    "llama70b": transformers.LlamaConfig(
        vocab_size=128_256,
        hidden_size=8192,
        intermediate_size=28_672,
        num_hidden_layers=80,
        num_attention_heads=64,
        num_key_value_heads=8,
    ),
}


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


class PretendCards(TorchFunctionMode):
    """Makes `cpu:1` and `cpu:2` devices of their own, on the way forwards.

    As on real cards, an operation's tensors must share a device. A scalar or an index may be on the host.
    """

    def __init__(self):
        super().__init__()
        self._places = weakref.WeakKeyDictionary()  # By storage
        self.used = set()

    def _place(self, tensor):
        return self._places.get(tensor.untyped_storage(), HOST)

    def _put(self, result, device):
        for tensor in _tensors(result):
            self._places.setdefault(tensor.untyped_storage(), device)
        return result

    def _moved(self, func, tensor, *args, **kwargs):
        named = [*args, *kwargs.values(), *([HOST] if func is torch.Tensor.cpu else [])]
        targets = [self._place(each) for each in _tensors(named)]
        targets += [torch.device(each) for each in named if isinstance(each, str | torch.device)]
        target = (targets or [self._place(tensor)])[0]
        result = func(tensor, *args, **kwargs)
        return self._put(result if target == self._place(tensor) else result.clone(), target)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        attribute = func.__name__ in ("__get__", "__set__") and func.__self__.__name__
        if attribute == "device":
            return self._place(args[0])
        if attribute == "is_cpu":
            return self._place(args[0]) == HOST
        if func in (torch.Tensor.to, torch.Tensor.cpu):
            return self._moved(func, *args, **kwargs)
        if (attribute and func.__name__ == "__set__") or func in (
            torch.autograd.grad,
            torch._has_compatible_shallow_copy_type,
        ):
            return func(*args, **kwargs)
        tensors = _tensors(args, kwargs)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            on_host = [each for each in _tensors(args[1]) if self._place(each) == HOST]
            tensors = [each for each in tensors if not any(each is index for index in on_host)]
        devices = {self._place(each) for each in tensors if each.ndim or self._place(each) != HOST}
        if len(devices) > 1:
            raise RuntimeError(f"{func.__name__} expected all tensors on one device, and found {devices}")
        self.used |= devices
        return self._put(
            func(*args, **kwargs), torch.device(kwargs.get("device") or next(iter(devices), HOST))
        )


class LiveBytes(TorchDispatchMode):
    """Counts the bytes of meta tensors, and raises CUDA's error past `limit`.

    It leaves out fragmentation and the libraries' workspaces. What is copied to the host is random.
    """

    def __init__(self, limit):
        super().__init__()
        self.limit = limit
        self.live = 0
        self.peak = 0
        self.refusals = 0
        self._counted = weakref.WeakSet()
        self._layouts = {}

    def _free(self, size):
        self.live -= size

    def count(self, *values):
        for tensor in _tensors(values):
            if tensor.is_meta and (storage := tensor.untyped_storage()) not in self._counted:
                if self.live + storage.nbytes() > self.limit:
                    self.refusals += 1
                    raise torch.OutOfMemoryError("CUDA out of memory")
                self._counted.add(storage)
                self.live += storage.nbytes()
                self.peak = max(self.peak, self.live)
                weakref.finalize(storage, self._free, storage.nbytes())

    def _result(self, func, args, kwargs):
        """Working out a meta tensor's shape is slow, so each kind of call is worked out once."""
        if func.is_view or func._schema.is_mutable or "_unsafe_view" in str(func):
            return func(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        key = (func, *((x.shape, x.stride(), x.dtype, x.device) if torch.is_tensor(x) else x for x in leaves))
        if key in self._layouts:
            shape, stride, dtype = self._layouts[key]
            return torch.empty_strided(shape, stride, dtype=dtype, device="meta")
        result = func(*args, **kwargs)
        if torch.is_tensor(result) and result.is_meta:
            self._layouts[key] = (result.shape, result.stride(), result.dtype)
        return result

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return True  # The only such question is whether all activations are finite.
        if func is torch.ops.aten._to_copy.default and args[0].is_meta and kwargs.get("device") == HOST:
            return torch.randn(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        result = self._result(func, args, kwargs)
        self.count(result)
        return result


def _fused_attention(query, key, value, attn_mask=None, scale=None, **_):
    """The kernel that a card picks under a mask. The meta device's own would hold every pair of tokens."""
    fused = torch.ops.aten._scaled_dot_product_efficient_attention
    return fused(query, key, value, attn_mask.expand(*query.shape[:3], -1), True, scale=scale)[0]


class _FourBitLinear(torch.nn.Module):
    """Holds what bitsandbytes does: 4.5 bits for each weight, which it unpacks for each product."""

    def __init__(self, layer):
        super().__init__()
        self.shape = layer.weight.shape
        self.register_buffer(
            "packed", torch.empty(self.shape.numel() * 9 // 16, dtype=torch.uint8, device="meta")
        )

    def forward(self, inputs):
        return inputs @ inputs.new_empty(self.shape).T


@contextmanager
def on_a_meta_card(source, shape, precision, gigabytes):
    """A model of that shape on a card with so much free, and its count. `source` lends its tokenizer."""
    model = LocalModel(source, precision="float32")
    model.config = SHAPES[shape]
    model.budget = Budget(_PASS_TOKENS[True, False])
    with torch.device("meta"):
        dtype = torch.float16 if precision == "4bit" else getattr(torch, precision)
        net = for_scoring(transformers.AutoModelForCausalLM.from_config(model.config, dtype=dtype))
    for path, layer in list(net.named_modules()):
        if precision == "4bit" and type(layer) is torch.nn.Linear:
            net.set_submodule(path, _FourBitLinear(layer))
    model._loaded.append(net)
    card = LiveBytes(gigabytes * 1e9)
    card.count(*net.parameters(), *net.buffers())
    with (
        patch("torch.nn.functional.scaled_dot_product_attention", _fused_attention),
        patch("fairtab.models.tuning.free_memory", lambda *_: card.limit - card.live),
        card,
    ):
        yield model, card
