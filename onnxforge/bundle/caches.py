"""Takes transformers' key-value caches apart, and builds them in whichever version is installed.

A cache is the lists `key_cache` and `value_cache`, of the layers that hold tensors. Its detail
says of every layer how far it is filled, and what window and capacity it has.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from onnxforge.bundle.torch_tensors import import_optional, is_tensor
from onnxforge.errors import ForgeError

MODULE = "transformers.cache_utils"

_PLAIN_LAYERS = ("DynamicLayer", "StaticLayer")
_SLIDING_LAYERS = ("DynamicSlidingWindowLayer", "StaticSlidingWindowLayer", "SlidingWindowLayer")
_HALVES = ("self_attention_cache", "cross_attention_cache")


@dataclass(frozen=True)
class _CacheLayer:
    length: int | None
    """The tokens that it has seen, or None if it has no tensors yet."""
    window: int | None = None
    capacity: int | None = None
    """The tokens that a static layer has room for."""


def _split(cache: Any) -> tuple[dict[str, Any], Any]:
    if not hasattr(cache, "layers"):  # Before transformers 4.54.
        return {"key_cache": list(cache.key_cache), "value_cache": list(cache.value_cache)}, None
    filled = [layer for layer in cache.layers if getattr(layer, "keys", None) is not None]
    layers = [asdict(_describe(layer)) for layer in cache.layers]
    keys, values = [layer.keys for layer in filled], [layer.values for layer in filled]
    return {"key_cache": keys, "value_cache": values}, {"layers": layers}


def _describe(layer: Any) -> _CacheLayer:
    kind = type(layer).__name__
    if kind not in _PLAIN_LAYERS + _SLIDING_LAYERS:
        raise ForgeError(f"the cache has a {kind}, which holds more than keys and values")
    length = None if layer.keys is None else int(layer.get_seq_length())
    capacity = getattr(layer, "max_cache_len", None)
    window = getattr(layer, "sliding_window", capacity) if kind in _SLIDING_LAYERS else None
    return _CacheLayer(length, window, capacity)


def _join(fields: dict[str, Any], detail: Any, *, static: bool) -> Any:
    module = import_optional(MODULE)
    keys, values = fields["key_cache"], fields["value_cache"]
    if len(keys) != len(values) or not all(map(is_tensor, (*keys, *values))):
        raise ForgeError("a cache needs a torch tensor of keys and one of values for each layer")
    if not hasattr(module, "DynamicSlidingWindowLayer"):
        return _join_old(module, keys, values, static)
    if detail is None:
        described = [_guess(tensor, static) for tensor in keys]
    else:
        described = [_CacheLayer(**layer) for layer in detail["layers"]]
    if sum(layer.length is not None for layer in described) != len(keys):
        raise ForgeError("the cache's layers and tensors differ in number")
    tensors = zip(keys, values, strict=True)
    layers = [_build_layer(module, layer, tensors) for layer in described]
    if static:
        # Its own constructor wants the model's configuration, only to make these layers.
        cache = module.StaticCache.__new__(module.StaticCache)
        module.Cache.__init__(cache, layers=layers)
    else:
        cache = module.DynamicCache()
        cache.layers = layers
    return cache


def _guess(keys: Any, static: bool) -> _CacheLayer:
    """Describe a layer by its keys alone. A static one is filled as far as they are not zero."""
    if static:
        return _CacheLayer(int(keys[0, 0].any(dim=-1).sum()), capacity=keys.shape[-2])
    return _CacheLayer(keys.shape[-2] if keys.numel() else 0)


def _build_layer(module: Any, described: _CacheLayer, tensors: Iterator[tuple[Any, Any]]) -> Any:
    arguments = {"max_cache_len": described.capacity, "sliding_window": described.window}
    kind = "Dynamic" if described.capacity is None else "Static"
    window = "" if described.window is None else "SlidingWindow"
    layer = getattr(module, f"{kind}{window}Layer")(
        **{name: size for name, size in arguments.items() if size is not None}
    )
    if described.length is None:
        return layer
    keys, values = next(tensors)
    if described.capacity is not None and described.capacity != keys.shape[-2]:
        raise ForgeError("a static layer's capacity is not that of its tensors")
    # Version 4 takes the keys alone.
    wanted = len(inspect.signature(layer.lazy_initialization).parameters)
    layer.lazy_initialization(*(keys, values)[:wanted])
    if described.capacity is not None and layer.values.shape == values.shape:
        # In place, because torch's compiler was told that these tensors do not move.
        layer.keys.copy_(keys)
        layer.values.copy_(values)
    else:
        layer.keys, layer.values = keys, values
    for counter in ("cumulative_length", "cumulative_length_int"):
        if is_tensor(getattr(layer, counter, None)):
            getattr(layer, counter).fill_(described.length)
        elif hasattr(layer, counter):
            setattr(layer, counter, described.length)
    return layer


def _join_old(module: Any, keys: list[Any], values: list[Any], static: bool) -> Any:
    """Build a cache for a transformers 4 whose layers are not classes of these names."""
    if not static:
        cache = module.DynamicCache()
        for index, pair in enumerate(zip(keys, values, strict=True)):
            cache.update(*pair, index)
        return cache
    batch, heads, capacity, head_size = keys[0].shape
    config = import_optional("transformers").PretrainedConfig(
        num_hidden_layers=len(keys),
        num_attention_heads=heads,
        num_key_value_heads=heads,
        hidden_size=heads * head_size,
        max_position_embeddings=capacity,
    )
    cache = module.StaticCache(
        config,
        max_batch_size=batch,
        max_cache_len=capacity,
        device=keys[0].device,
        dtype=keys[0].dtype,
    )
    positions = import_optional("torch").arange(capacity, device=keys[0].device)
    for index, pair in enumerate(zip(keys, values, strict=True)):
        cache.update(*pair, index, {"cache_position": positions})
    return cache


def _split_halves(cache: Any) -> tuple[dict[str, Any], Any]:
    return {half: getattr(cache, half) for half in _HALVES}, None


def _join_halves(fields: dict[str, Any], detail: Any) -> Any:
    return import_optional(MODULE).EncoderDecoderCache(*(fields[half] for half in _HALVES))


CLASSES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "DynamicCache": (_split, partial(_join, static=False)),
    "StaticCache": (_split, partial(_join, static=True)),
    "EncoderDecoderCache": (_split_halves, _join_halves),
}
"""By the name of a class: the function that takes it apart, and the one that builds it."""
