"""optimum generates with Pix2Struct's folder what transformers generates."""

import numpy as np
import transformers
from optimum.onnxruntime import ORTModelForPix2Struct
from PIL import Image

from tests.parity.harness import every_task, for_each, prepare


@for_each(every_task("pix2struct"))
def test_the_model_class_generates_the_tokens_of_transformers(case, tmp_path):
    pair = prepare(case, tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(pair.folder)
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 40, 3), np.uint8))
    cached = case.task.endswith("-with-past")
    model = ORTModelForPix2Struct.from_pretrained(pair.folder, use_cache=cached)
    for patches in ({}, {"max_patches": 11}):
        inputs = processor(images=picture, return_tensors="pt", **patches)
        ours = model.generate(**inputs, max_new_tokens=6, use_cache=cached)
        assert ours.tolist() == pair.reference.generate(**inputs, max_new_tokens=6).tolist()
        assert len(set(ours[0].tolist())) > 2
