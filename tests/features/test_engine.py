import numpy as np
import pytest
import torch
from torch import nn

from histomark.features import speedups
from histomark.features.encoder import Encoder
from histomark.features.engine import Engine, encode_blocks, gpu_batch
from histomark.features.estimate import estimate_extraction
from histomark.features.kernels import WinogradConv
from histomark.features.networks import random_network
from histomark.features.table import Recipe
from histomark.slides.blocks import TileBlock

PIXELS = np.random.default_rng(0).integers(256, size=(70, 64, 64, 3), dtype=np.uint8)
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


def lively(architecture="test_resnet", **arguments):
    """Fresh norms and biases are zeros and ones, which would hide a fault in folding them."""
    recipe = Recipe("generated", architecture, arguments, tile_px=64)
    network, generator = random_network(recipe, 0), torch.Generator().manual_seed(0)
    for tensor in network.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.2, 1.0, generator=generator)
    return Encoder(network, recipe).eval()


def blocks(step):
    return [TileBlock(np.arange(70)[at : at + step], PIXELS[at : at + step]) for at in range(0, 70, step)]


def encoded(batches):
    index, features = map(np.concatenate, zip(*batches, strict=True))
    assert index.tolist() == list(range(70))
    return features


@pytest.mark.parametrize("size", [(7, 7), (8, 5), (1, 1)])
def test_winograd_equals_the_convolution(size):
    torch.manual_seed(0)
    conv, x, shortcut = nn.Conv2d(5, 6, 3, padding=1), torch.randn(2, 5, *size), torch.randn(2, 6, *size)
    with torch.no_grad():
        torch.testing.assert_close(WinogradConv(conv)(x), conv(x).relu(), atol=1e-4, rtol=0)
        expected = (conv(x) + shortcut).relu()
        torch.testing.assert_close(WinogradConv(conv)(x, shortcut), expected, atol=1e-4, rtol=0)


@needs_onednn
@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("resnet18", {"channels": (8, 128, 128, 16)}),
        ("resnet50", {"channels": (8, 8, 128, 16), "layers": (2, 1, 2, 1)}),
        ("test_resnet", {}),
        ("test_vit", {}),
        ("deit_tiny_distilled_patch16_224", {"depth": 1, "img_size": 64}),
    ],
)
def test_tuned_networks_equal_plain_ones_and_leave_them_alone(architecture, arguments):
    encoder, pixels = lively(architecture, **arguments), torch.from_numpy(PIXELS[:18])
    before = encoder.weights_hash()
    tuned = speedups.for_cpu(encoder, 64)
    assert isinstance(tuned, speedups.TunedResNet) == ("resnet" in architecture)
    with torch.no_grad():
        expected = encoder.all_layers(pixels)
        torch.testing.assert_close(tuned(pixels), expected, atol=1e-4, rtol=1e-4)
        folded = speedups.for_gpu(encoder, torch.device("cpu"))
        torch.testing.assert_close(folded.all_layers(pixels), expected, atol=1e-4, rtol=1e-4)
    assert encoder.weights_hash() == before


def test_a_tuned_network_that_disagrees_is_not_used(monkeypatch):
    monkeypatch.setattr(speedups, "_spatial_mean", lambda x: x.amax(dim=(2, 3)))
    assert not isinstance(speedups.for_cpu(lively(), 64), speedups.TunedResNet)


def test_features_depend_on_neither_blocks_nor_threads_nor_training_mode():
    encoder = lively()
    with torch.no_grad():
        expected = encoder(torch.from_numpy(PIXELS)).numpy()
    found = encoded(encode_blocks(encoder.train(), blocks(7), 64, "cpu"))
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)
    assert encoder.training
    with Engine(encoder, 64, "cpu", threads=3) as engine:
        assert np.array_equal(encoded(engine.encode(blocks(33))), found)


def test_reading_stays_a_few_batches_ahead():
    read = []
    with Engine(lively(), 64, "cpu", threads=1) as engine:
        next(engine.encode(read.append(block) or block for block in blocks(70) * 100))
    assert len(read) <= 4


def test_the_gpu_batch_follows_memory():
    assert [gpu_batch(gigabytes << 30, 256) for gigabytes in (0, 4, 16, 80, 800)] == [1, 8, 32, 128, 256]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_agrees_with_the_cpu():
    found, expected = (encoded(encode_blocks(lively(), blocks(9), 64, device)) for device in ("cuda", "cpu"))
    assert torch.cosine_similarity(torch.from_numpy(found), torch.from_numpy(expected)).min() > 0.9999


def test_the_estimate_grows_with_the_work():
    small, large = (estimate_extraction("resnet50", 1000, px, cores=2) for px in (224, 448))
    assert 3.5 < large.cpu_seconds / small.cpu_seconds <= 4
    assert small.bytes > 1000 * 2048 * 4
    assert estimate_extraction("uni", 1000, cores=2).cpu_seconds > 10 * small.cpu_seconds
    assert not estimate_extraction("net.pth", 1000).is_known
