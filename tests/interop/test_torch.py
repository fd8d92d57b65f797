"""Bundles of real torch tensors."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from safetensors.torch import load_file, save_file

from onnxforge.bundle import pack, unpack
from onnxforge.errors import ForgeError
from tests.bundle.helpers import run_in_onnxruntime

DTYPES = [
    getattr(torch, name)
    for name in """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32
    float64 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
    float8_e8m0fnu""".split()  # noqa: SIM905
]
BASE = torch.tensor([[1, 2, 4], [8, 2, 1]])


def assert_same_tensor(actual, expected):
    assert (type(actual), actual.dtype, actual.shape) == (
        torch.Tensor,
        expected.dtype,
        expected.shape,
    )
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_comes_back_as_torch_or_as_numpy_and_onnx_reads_it(dtype):
    tensor = BASE.to(dtype)
    value = [tensor, tensor.T, tensor[1, 1], tensor[:1, 1], tensor[:0]]
    model = pack(value)
    onnx.checker.check_model(model, full_check=True)
    arrays = unpack(model, as_numpy=True)
    for index, (actual, expected) in enumerate(zip(unpack(model), value, strict=True)):
        assert_same_tensor(actual, expected)
        assert f"torch.{arrays[index].dtype.name}" == str(dtype)
        assert arrays[index].tolist() == expected.tolist()
        assert numpy_helper.to_array(model.graph.initializer[index]).tolist() == expected.tolist()


def test_views_and_tensors_with_gradients_give_their_values(tmp_path):
    weight = torch.nn.Parameter(torch.rand(700, 500))
    waves = torch.tensor([1 + 2j, 3 - 1j])
    value = [weight, (weight * 2).T, weight[3].expand(4, -1), waves.conj(), waves.conj().imag]
    pack(value, tmp_path / "b.onnx")
    for actual, expected in zip(unpack(tmp_path / "b.onnx"), value, strict=True):
        assert not actual.requires_grad
        assert torch.equal(actual, expected)


def test_tensors_and_arrays_stay_apart_and_go_to_the_device():
    model = pack({"t": BASE, "a": BASE.numpy()})
    result = unpack(model, device="meta")
    assert (result["t"].device.type, type(result["a"])) == ("meta", np.ndarray)
    assert [array.tolist() for array in run_in_onnxruntime(model)] == [BASE.tolist()] * 2
    with pytest.raises(ForgeError, match="the device 'abacus'"):
        unpack(model, device="abacus")


def test_a_state_dict_loads_again():
    trained, fresh = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    fresh.load_state_dict(unpack(pack(trained.state_dict())))
    assert torch.equal(fresh.weight, trained.weight)


def test_a_random_bfloat16_comes_back_as_a_tensor():
    torch.manual_seed(0)
    drawn = unpack(pack(torch.randn(200, 200).bfloat16() * 2, randomize=True))
    assert drawn.dtype == torch.bfloat16
    assert drawn.float().std().item() == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (BASE.to_sparse, "sparse"),
        (lambda: torch.empty(2, device="meta"), "meta device"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(BASE), "FakeTensor"),
        (lambda: torch.empty(2, dtype=torch.float4_e2m1fn_x2), "no dtype"),
    ],
)
def test_a_tensor_without_plain_values_is_refused_with_its_path(make, words):
    with pytest.raises(ForgeError, match=rf"inputs\[0\]: .*{words}"):
        pack([make()])


def test_safetensors_pass_between_torch_and_the_commands(forge, tmp_path):
    dtypes = torch.uint8, torch.bfloat16, torch.float8_e4m3fn, torch.float64
    tensors = {str(dtype): BASE[0].to(dtype) for dtype in dtypes}
    save_file(tensors, tmp_path / "in.safetensors")
    assert forge("pack", tmp_path / "in.safetensors", "-o", tmp_path / "b.onnx").status == 0
    assert forge("unpack", tmp_path / "b.onnx", "-o", tmp_path / "out.safetensors").status == 0
    loaded = load_file(tmp_path / "out.safetensors")
    for name, tensor in tensors.items():
        assert_same_tensor(loaded[name], tensor)
