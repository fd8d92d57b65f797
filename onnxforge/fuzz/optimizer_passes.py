"""Names the passes of onnxruntime's optimiser that a failure needs."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence

# As `disabled_optimizers` takes them, in the order in which they run. Unknown names are ignored.
PASSES = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination
    CastElimination CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion
    FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion
    ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion
    DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination ConstantFolding
    MatMulAddFusion ReshapeFusion SliceConcatToSpaceToDepthFusion GeluFusion GeluFusionL1
    LayerNormFusion LayerNormFusionL1 QDQPropagationTransformer WeightBiasQuantization WhereDummyDq
    TransposeOptimizer ClipQuantRewrite ReluQuantRewrite TransposeOptimizer_CPUExecutionProvider
    QDQS8ToU8Transformer QDQSelectorActionTransformer DQMatMulNBitsFusion GemmActivationFusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion ConvActivationFusion GeluFusionL2
    LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion
    GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion
    GroupQueryAttentionFusion SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion
    QuickGeluFusion SwiGluFusion BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion
    MatMulActivationFusion MatMulNBitsFusion QDQFinalCleanupTransformer NchwcTransformer
    NhwcTransformer ConvAddActivationFusion FuseFp16InitializerToFp32NodeTransformer
""".split()  # noqa: SIM905 (a list would take a line for each)

#: These have a rule for each of many operators, so two of their faults may be unrelated.
MANY_RULES = frozenset(
    {
        "CommonSubexpressionElimination",
        "ConstantFolding",
        "NchwcTransformer",
        "NhwcTransformer",
        "QDQPropagationTransformer",
        "QDQSelectorActionTransformer",
        "TransposeOptimizer",
    }
)

_LEVEL = re.compile(r"L[12]$|_CPUExecutionProvider$")


def needed_passes(fails_without: Callable[[Sequence[str]], bool]) -> tuple[str, ...]:
    """Return passes that alone make a model fail, given a test that disables some.

    The result is empty if the model fails without any of those that have a name here.
    """
    needed: list[str] = []
    candidates = PASSES

    def fails_with_first(count: int) -> bool:
        enabled = {*needed, *candidates[:count]}
        return fails_without([name for name in PASSES if name not in enabled])

    while candidates and not fails_with_first(0):
        count = bisect_left(range(len(candidates)), True, 1, key=fails_with_first)
        needed.append(candidates[count - 1])
        candidates = candidates[: count - 1]
    return tuple(dict.fromkeys(_LEVEL.sub("", name) for name in reversed(needed)))
