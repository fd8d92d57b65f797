"""Operators with subgraphs. What they pass on is read by a body, and not by the node."""

from onnxforge.operators.families.common import SETTING, UNREAD
from onnxforge.operators.registry import Wiring, define

define("If", rest=SETTING, wiring=Wiring(("then_branch", "else_branch")))
define(
    "Loop",
    SETTING,
    SETTING,
    rest=UNREAD,
    wiring=Wiring(("body",), first_passed_input=2, extra_outputs=1),
)
define("Scan SequenceMap", rest=UNREAD, wiring=Wiring(("body",)))
