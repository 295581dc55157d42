"""A published checkpoint classifies a photograph as it does in eager. The test downloads it."""

import pytest
import torch

from harness import engines

pytestmark = pytest.mark.long


def test_a_resnets_top_classes(engine):
    import timm
    from matplotlib import cbook
    from PIL import Image

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with cbook.get_sample_data("grace_hopper.jpg") as photograph:
        image = prepare(Image.open(photograph))
    where = engines.device_of(engine), torch.float32 if engine == "cpu" else torch.half
    model, images = model.to(*where), torch.stack([image, image.flip(-1)]).to(*where)
    compiled = torch.compile(model, backend=engines.backend(engine))
    with torch.no_grad():
        got, want = compiled(images).topk(5), model(images).topk(5)
    assert torch.equal(got.indices, want.indices)
    torch.testing.assert_close(got.values, want.values, rtol=0, atol=0.05)
