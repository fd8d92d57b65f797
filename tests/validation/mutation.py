"""Random damage to a model, one field at a time, with no idea of what the validator looks for."""

from google.protobuf.descriptor import FieldDescriptor
from onnx import ModelProto

_NUMBERS = [-2, -1, 0, 1, 2, 3, 4, 5, 7, 9, 13, 100]
_DULL_FIELDS = {"doc_string", "producer_name", "producer_version", "model_version", "denotation"}


def _is_repeated(field):
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == 3


def _slots(message, words):
    """Yield every field that is set, at any depth, and gather the strings in use."""
    for field, content in message.ListFields():
        if field.name in _DULL_FIELDS:
            continue
        yield message, field
        for item in content if _is_repeated(field) else [content]:
            if field.message_type:
                yield from _slots(item, words)
            elif field.type == FieldDescriptor.TYPE_STRING:
                words.append(item)


def _new_value(field, old, words, random):
    if field.type == FieldDescriptor.TYPE_STRING:
        return random.choice(["", "ghost", *random.choices(words, k=6)])
    if field.type == FieldDescriptor.TYPE_BYTES:
        return random.choice([old[: len(old) // 2], old + old, old[::-1], b"\xff" * len(old)])
    if field.enum_type:
        return random.choice(field.enum_type.values).number
    number = random.choice([*_NUMBERS, int(old) + 1 if abs(old) < 1000 else 0])
    return abs(number) if field.type == FieldDescriptor.TYPE_UINT64 else number


def mutate(original, random, times=1):
    """Return a copy with `times` fields cleared, changed, repeated or reordered."""
    mutant = ModelProto()
    mutant.CopyFrom(original)
    for _ in range(times):
        words = ["x"]
        message, field = random.choice(list(_slots(mutant, words)))
        content = getattr(message, field.name)
        if not _is_repeated(field):
            if field.message_type or random.random() < 0.2:
                message.ClearField(field.name)
            else:
                setattr(message, field.name, _new_value(field, content, words, random))
            continue
        index, action = random.randrange(len(content)), random.randrange(4)
        if action == 0:
            del content[index]
        elif action == 1:
            content.append(content[index])
        elif field.message_type:
            content.append(content[index])
            del content[index]
        else:
            content[index] = _new_value(field, content[index], words, random)
    return mutant
