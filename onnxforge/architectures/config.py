"""Read the settings of a `config.json` as transformers does, and refuse what we cannot build."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

from onnxforge.errors import UnsupportedError

T = TypeVar("T")

# The product of two sizes must fit the 64 bits that ONNX gives an axis.
_MAX_SIZE = 2**31 - 1

# The settings that every model type has.
_COMMON_DEFAULTS: Mapping[str, Any] = {
    "add_cross_attention": False,
    "bos_token_id": None,
    "decoder_start_token_id": None,
    "eos_token_id": None,
    "id2label": None,
    "is_decoder": False,
    "num_labels": 2,
    "pad_token_id": None,
    "tie_word_embeddings": True,
}
_COMMON_ONLY: Mapping[str, tuple[Any, ...]] = {
    "per_layer_config": (None, {}),
    "pruned_heads": ({}, None),
    "quantization_config": (None,),
}

# transformers accepts these names in a file in place of a model type's own.
_INTERCHANGEABLE = (
    "hidden_size",
    "max_position_embeddings",
    "num_attention_heads",
    "num_hidden_layers",
)


@dataclass(frozen=True)
class Schema:
    """The settings of one model type that bear on its mathematics.

    Attributes:
        model_type: transformers' name for it.
        defaults: transformers' default for each setting that we read, by the type's own names.
        aliases: The type's own name for a setting that the blocks read by BERT's name, such as
            `{"hidden_size": "n_embd"}`.
        only: Settings that we do not read, with the values that we implement. Another value is
            refused. The first is transformers' default.
        former_names: Names in old files, with the setting that each overrides.
    """

    model_type: str
    defaults: Mapping[str, Any]
    aliases: Mapping[str, str] = field(default_factory=dict)
    only: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    former_names: Mapping[str, str] = field(default_factory=dict)

    def read(self, values: Mapping[str, Any], source: str, prefix: str = "") -> "Config":
        """Check the values of a file against this schema. Messages name `source`."""
        values = dict(values)
        for name in _INTERCHANGEABLE:
            if name in values and name in self.aliases:
                values.setdefault(self.aliases[name], values[name])
        for former, name in self.former_names.items():
            if values.get(former) is not None:
                values[name] = values[former]
        config = Config(self, values, source, prefix)
        for name, implemented in {**_COMMON_ONLY, **self.only}.items():
            if name in values and values[name] not in implemented:
                config.refuse(name, f"only {' or '.join(map(_show, implemented))} is implemented")
        return config

    def document(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The `config.json` that has these settings, named either way, over the defaults."""
        own = {self.aliases.get(name, name): value for name, value in settings.items()}
        return {"model_type": self.model_type, **self.defaults, **own}

    def derive(self, model_type: str, **defaults: Any) -> "Schema":
        """The schema of another model type that differs only in these defaults."""
        return replace(self, model_type=model_type, defaults={**self.defaults, **defaults})


@dataclass(frozen=True)
class Config:
    """The settings of one model. Each reader checks the type, and refuses a bad value by name."""

    schema: Schema
    values: Mapping[str, Any]
    source: str
    prefix: str = ""

    def knows(self, name: str) -> bool:
        """Whether this model type has the setting."""
        name = self._own(name)
        return name in self.schema.defaults or name in _COMMON_DEFAULTS

    def get(self, name: str) -> Any:
        """A setting as the file has it, or its default. The schema must have that default."""
        name = self._own(name)
        defaults = self.schema.defaults if name in self.schema.defaults else _COMMON_DEFAULTS
        return self.values.get(name, defaults[name])

    def stated(self, name: str) -> Any:
        """Like `get`, but for any name: null if neither the file nor the schema has it."""
        return self.get(name) if self.knows(name) else self.values.get(name)

    def size(self, name: str, if_null: int | None = None) -> int:
        """A positive whole number."""
        value = self.get(name)
        if value is None and if_null is not None:
            return if_null
        if type(value) is not int or not 1 <= value <= _MAX_SIZE:
            self.refuse(name, f"it must be a positive whole number, at most {_MAX_SIZE:,}")
        return value

    def optional_size(self, name: str) -> int | None:
        """A positive whole number, or null."""
        return None if self.get(name) is None else self.size(name)

    def integer(self, name: str) -> int:
        """A whole number of either sign."""
        value = self.get(name)
        if type(value) is not int:
            self.refuse(name, "it must be a whole number")
        return value

    def count(self, name: str) -> int:
        """A whole number that may be zero."""
        if not 0 <= self.integer(name) <= _MAX_SIZE:
            self.refuse(name, f"it must be a whole number from 0 to {_MAX_SIZE:,}")
        return self.integer(name)

    def sizes(self, name: str) -> tuple[int, ...]:
        """A list of positive whole numbers."""
        value = self.get(name)
        if not isinstance(value, list | tuple) or not value:
            self.refuse(name, "it must be a list of positive whole numbers")
        if any(type(item) is not int or not 1 <= item <= _MAX_SIZE for item in value):
            self.refuse(name, f"it must be a list of positive whole numbers, at most {_MAX_SIZE:,}")
        return tuple(value)

    def number(self, name: str) -> float:
        """A finite number that is not negative."""
        value = self.get(name)
        if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
            self.refuse(name, "it must be a finite number, and not negative")
        return float(value)

    def positive(self, name: str) -> float:
        """A finite number above zero."""
        if self.number(name) == 0:
            self.refuse(name, "it must be above zero")
        return self.number(name)

    def indices(self, name: str) -> list[int] | None:
        """A list of layers by their numbers, which may be empty, null or absent."""
        value: list[int] | None = self.stated(name)
        is_list = isinstance(value, list) and all(type(item) is int for item in value)
        if value is not None and not is_list:
            self.refuse(name, "it must be a list of whole numbers")
        return value

    def layer_types(self, *kinds: str) -> list[str] | None:
        """The setting `layer_types`, which gives each layer one of these kinds, if it is stated."""
        value: list[str] | None = self.values.get("layer_types")
        is_valid = isinstance(value, list) and all(kind in kinds for kind in value)
        if value is not None and not (is_valid and len(value) == self.size("num_hidden_layers")):
            self.refuse("layer_types", f"it must give each layer one of {', '.join(kinds)}")
        return value

    def flag(self, name: str) -> bool:
        """A switch. Null is off."""
        value = self.get(name)
        if value not in (True, False, None):
            self.refuse(name, "it must be true or false")
        return bool(value)

    def choice(self, name: str, options: Mapping[Any, T]) -> T:
        """The option that a setting selects."""
        value = self.get(name)
        if isinstance(value, list | dict) or value not in options:
            self.refuse(name, f"only {', '.join(map(_show, options))} are implemented")
        return options[value]

    def quotient(self, name: str, divisor: str) -> int:
        """One size over another, which must divide it."""
        whole, parts = self.size(name), self.size(divisor)
        if whole % parts:
            self.refuse(name, f"it must be a multiple of {self._own(divisor)}, which is {parts}")
        return whole // parts

    @property
    def head_size(self) -> int:
        """The width of one attention head."""
        if self.knows("head_dim") and self.get("head_dim") is not None:
            return self.size("head_dim")
        return self.quotient("hidden_size", "num_attention_heads")

    @property
    def labels(self) -> int:
        """The number of classes of a classifier."""
        names = self.get("id2label")
        if names is None:
            return self.size("num_labels")
        if not isinstance(names, dict) or not names:
            self.refuse("id2label", "it must give a name for each class")
        return len(names)

    def section(self, name: str, schema: Schema) -> "Config":
        """The settings nested under one name, such as `text_config`."""
        values = self.values.get(name) or {}
        if not isinstance(values, dict):
            self.refuse(name, "it must be an object")
        return schema.read(values, self.source, f"{self.prefix}{name}.")

    def aliased(self, **aliases: str) -> "Config":
        """These settings with further aliases, as an encoder or its decoder reads them."""
        return replace(
            self, schema=replace(self.schema, aliases={**self.schema.aliases, **aliases})
        )

    def with_defaults(self, **defaults: Any) -> "Config":
        """These settings, and further ones that a file may state."""
        return replace(self, schema=self.schema.derive(self.schema.model_type, **defaults))

    def with_values(self, **values: Any) -> "Config":
        """These settings, and over them some that the model works out, such as a stage's width."""
        return replace(self.with_defaults(**values), values={**self.values, **values})

    def refuse(self, name: str, reason: str) -> NoReturn:
        """Stop the build because of one setting."""
        setting = f"{self.prefix}{self._own(name)} = {_show(self.stated(name))}"
        raise UnsupportedError(f"{self.source}: {setting} is not supported: {reason}")

    def _own(self, name: str) -> str:
        return self.schema.aliases.get(name, name)


def _show(value: Any, limit: int = 200) -> str:
    text = json.dumps(value)
    return text if len(text) <= limit else f"{text[:limit]}..."
