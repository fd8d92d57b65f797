"""The code of `repro.py`. Nothing is formatted into it: the settings go above it, as literals."""

READ = '''
def read(side, infos):
    """Return the stored inputs or outputs, by name."""
    values = {}
    for position, (name, kind) in enumerate(infos):
        values[name] = read_file(HERE / "test_data_set_0" / f"{side}_{position}.pb", kind)
    return values


def read_file(path, kind):
    message, convert = {
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
        "map_type": (onnx.MapProto, numpy_helper.to_dict),
    }.get(kind, (onnx.TensorProto, numpy_helper.to_array))
    value = convert(message.FromString(path.read_bytes()))
    return np.array(value) if isinstance(value, np.ndarray) else value
'''

COMPARE = """
def compare(name, actual, expected):
    if isinstance(expected, (list, dict)):
        assert len(actual) == len(expected), f"{name}: {len(actual)} items, not {len(expected)}"
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            item = np.float32(actual[key]) if type(actual[key]) is float else actual[key]
            compare(f"{name}[{key!r}]", item, expected[key])
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"{name}: shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind not in "OU":
        assert actual.dtype == expected.dtype, f"{name}: {actual.dtype}, not {expected.dtype}"
    if RANDOM:
        return
    if "float" in expected.dtype.name or expected.dtype.kind == "c":
        wide = complex if expected.dtype.kind == "c" else float
        actual, expected = actual.astype(wide), expected.astype(wide)
        np.testing.assert_allclose(actual, expected, RTOL, ATOL, err_msg=name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name)


expected = read("output", OUTPUTS) if HAS_EXPECTED else {}
outputs = run(read("input", INPUTS))
if isinstance(outputs, dict):
    outputs = [outputs[name] for name, _ in OUTPUTS]
if expected:
    assert len(outputs) == len(OUTPUTS), f"{len(outputs)} outputs, not {len(OUTPUTS)}"
    for (name, _), value in zip(OUTPUTS, outputs):
        compare(name, value, expected[name])
print("It does not fail.")
"""

_ONNXRUNTIME = """
def run(inputs):
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime as ort

    settings = ort.SessionOptions()
    level = OPTIONS.get("optimize", "all").upper()
    level = "ORT_DISABLE_ALL" if level == "NONE" else f"ORT_ENABLE_{level}"
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    providers = OPTIONS.get("provider", "CPUExecutionProvider").replace(" ", "").split(",")
    disabled = set(OPTIONS.get("disable", "").replace(" ", "").split(",")) - {""}
    session = ort.InferenceSession(MODEL, settings, providers, disabled_optimizers=disabled or None)
    session.disable_fallback()
"""

ONNXRUNTIME_PLAIN = _ONNXRUNTIME + "    return session.run(None, inputs)\n"

ONNXRUNTIME_PACKED = (
    _ONNXRUNTIME
    + """
    # Its Python interface has no arrays for the dtypes that numpy lacks.
    import ctypes

    feeds = {}
    for name, array in inputs.items():
        tensor = numpy_helper.from_array(array)
        feeds[name] = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
        ctypes.memmove(feeds[name].data_ptr(), tensor.raw_data, len(tensor.raw_data))
    outputs = []
    for value in session.run_with_ort_values(None, feeds):
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
        outputs.append(numpy_helper.to_array(tensor))
    return outputs
"""
)

BUILT_IN = {
    "onnxruntime": ONNXRUNTIME_PLAIN,
    "tract": """
def run(inputs):
    import tract

    model = tract.onnx().load(MODEL)
    arrays = [inputs[model.input_name(i)] for i in range(model.input_count())]
    for position, array in enumerate(arrays):
        dtype = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
        model.set_input_fact(position, ",".join([*map(str, array.shape), dtype]))
    for position in range(model.output_count()):
        model.set_output_fact(position, None)
    outputs = []
    for tensor in model.into_model().into_runnable().run(arrays):
        try:
            tensor.datum_type()
        except Exception:  # Sizes have a type of their own.
            tensor = tensor.convert_to(tract.DatumType.I64)
        outputs.append(np.array(tensor.to_numpy()))
    return outputs
""",
    "openvino": """
def run(inputs):
    sys.modules["openvino.tools.ovc"] = None  # Its import would send telemetry.
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    compiled = openvino.Core().compile_model(MODEL, OPTIONS.get("device", "CPU"), settings)
    feeds = {}
    for position, port in enumerate(compiled.inputs):
        names = [name for name in inputs if name in port.get_names()]
        array = inputs[names[0]] if names else list(inputs.values())[position]
        feeds[position] = array.astype(str) if array.dtype == object else array
    results = compiled.create_infer_request().infer(feeds)
    return [np.array(results[i]) for i in range(len(compiled.outputs))]
""",
    "opencv": """
def run(inputs):
    import cv2

    net = cv2.dnn.readNetFromONNX(MODEL)
    for name, array in inputs.items():
        net.setInput(array, name)
    return list(net.forward([name for name, _ in OUTPUTS]))
""",
    "tinygrad": """
def run(inputs):
    import shutil

    os.environ.setdefault("CACHELEVEL", "0")
    usual = os.environ.get("DEV", "CPU" if shutil.which("clang") else "PYTHON")
    os.environ["DEV"] = OPTIONS.get("device", usual)
    from tinygrad.nn.onnx import OnnxRunner

    results = OnnxRunner(MODEL)(inputs)
    values = [results[name] for name, _ in OUTPUTS]
    return [np.array(value.numpy() if hasattr(value, "numpy") else value) for value in values]
""",
    # The runtime under test is onnxforge's own.
    "reference": """
def run(inputs):
    from onnxforge.backends.reference import ReferenceBackend

    return ReferenceBackend().load(MODEL, {})(inputs)
""",
}

PYTHON = """
def run(inputs):
    import functools, importlib, inspect, pkgutil, runpy, types

    if os.path.isdir(FOLDER):
        os.chdir(FOLDER)
    place, _, name = RUNTIME.rpartition("::")
    if place.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(place)))
        module = types.SimpleNamespace(**runpy.run_path(place))
        runtime = functools.reduce(getattr, filter(None, name.split(".")), module)
    else:
        sys.path.append(os.getcwd())
        module = importlib.import_module(place)
        separator = ":" if hasattr(module, name.partition(".")[0]) else "."
        runtime = pkgutil.resolve_name(place + separator + name) if name else module
    if not hasattr(runtime, "prepare"):
        return runtime(MODEL, **OPTIONS)(inputs)
    if inspect.isclass(runtime) and inspect.isfunction(inspect.getattr_static(runtime, "prepare")):
        runtime = runtime()
    return runtime.prepare(onnx.load(MODEL), **OPTIONS).run(list(inputs.values()))
"""

_PROGRAM = '''
def run_program(folder, inputs):
    """Run the command, with each input as a .pb and a .npy file. No shell sees a path."""
    paths = {"model": MODEL, "inputs": folder / "inputs", "outputs": folder / "outputs"}
    paths["inputs"].mkdir()
    paths["outputs"].mkdir()
    for position, value in enumerate(inputs.values()):
        shutil.copy(HERE / "test_data_set_0" / f"input_{position}.pb", paths["inputs"])
        if isinstance(value, np.ndarray) and value.dtype.type.__module__ == "numpy":
            array = value.astype(str) if value.dtype == object else value
            np.save(paths["inputs"] / f"input_{position}.npy", array)
    words = [re.sub(r"{(model|inputs|outputs)}", lambda m: str(paths[m[1]]), w) for w in COMMAND]
    start = FOLDER if os.path.isdir(FOLDER) else None
    status = subprocess.run(words, cwd=start, timeout=TIME_LIMIT).returncode
    if status:
        print(f"It fails with status {status}.", file=sys.stderr)
        sys.exit(status if status > 0 else 128 - status)
'''

EXEC = (
    _PROGRAM
    + """

def run(inputs):
    with tempfile.TemporaryDirectory() as folder:
        run_program(Path(folder), inputs)
        outputs = []
        for position, (_, kind) in enumerate(OUTPUTS):
            file = Path(folder, "outputs", f"output_{position}.pb")
            array_file = file.with_suffix(".npy")
            outputs.append(read_file(file, kind) if file.exists() else np.load(array_file))
        return outputs
"""
)

FAILS = (
    _PROGRAM
    + """

with tempfile.TemporaryDirectory() as folder:
    run_program(Path(folder), read("input", INPUTS))
print("It does not fail.")
"""
)
