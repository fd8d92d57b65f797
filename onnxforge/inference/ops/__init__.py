"""What each operator asks of its operands, beyond its schema.

onnx's inference lets many wrong shapes through, and words the rest for its own developers. The
rows here run first. `rows.py` explains their kinds, and `expressions.py` their language.
"""

from collections.abc import Mapping, Sequence

from onnxforge.inference.ops import arithmetic, layers, movement, sequences, windows
from onnxforge.inference.rows import Row

OPERANDS: Mapping[str, Sequence[Row]] = {
    **arithmetic.ROWS,
    **layers.ROWS,
    **movement.ROWS,
    **sequences.ROWS,
    **windows.ROWS,
}
