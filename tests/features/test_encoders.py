import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import timm
import torch
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError
from safetensors.torch import save_file
from torch.nn import functional

from histomark.errors import HistomarkError
from histomark.features import hub
from histomark.features.checkpoints import to_timm
from histomark.features.encoder import Encoder, load_encoder, save_encoder
from histomark.features.networks import loaded_network, random_network
from histomark.features.table import EncoderChoice, encoder_table, find_recipe

PIXELS = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

# As published: layout, width, depth, heads, patch, fc1's and fc2's inner widths, positions, registers.
PUBLISHED_VITS = {
    "dinov2-small": ("dinov2", 384, 12, 6, 14, 1536, 1536, 1370, 0),
    "plip": ("clip", 768, 12, 12, 32, 3072, 3072, 50, 0),
    "uni": ("timm+scale", 1024, 24, 16, 16, 4096, 4096, 197, 0),
    "uni2-h": ("timm+scale", 1536, 24, 24, 14, 8192, 4096, 256, 8),
    "virchow2": ("timm+scale", 1280, 32, 16, 14, 6832, 3416, 261, 4),
    "h-optimus-0": ("timm+scale", 1536, 40, 24, 14, 8192, 4096, 256, 4),
    "h-optimus-1": ("timm+scale", 1536, 40, 24, 14, 8192, 4096, 256, 4),
    "prov-gigapath": ("timm+scale", 1536, 40, 24, 16, 8192, 4096, 197, 0),
    "phikon": ("vit", 768, 12, 12, 16, 3072, 3072, 197, 0),
    "phikon-v2": ("dinov2", 1024, 24, 16, 16, 4096, 4096, 197, 0),
    "hibou-b": ("dinov2", 768, 12, 12, 14, 4096, 2048, 257, 4),
    "hibou-l": ("dinov2", 1024, 24, 16, 14, 5472, 2736, 257, 4),
    "midnight": ("dinov2", 1536, 40, 24, 14, 8192, 4096, 1370, 0),
    "lunit-vits8": ("timm", 384, 12, 6, 8, 1536, 1536, 785, 0),
    "lunit-vits16": ("timm", 384, 12, 6, 16, 1536, 1536, 197, 0),
}


def vit_shapes(layout, width, depth, _heads, patch, inner, outer, positions, registers):
    """The tensors of a checkpoint, under the names that its own library gives them."""
    square, vector, stem = (width, width), (width,), (width, 3, patch, patch)
    token, table = (1, 1, width), (1, positions, width)
    up, down = (inner, width), (width, outer)
    attention = {
        f"attention.{name}": square
        for name in ("attention.query", "attention.key", "attention.value", "output.dense")
    }
    embeddings = {"embeddings.cls_token": token, "embeddings.position_embeddings": table}
    layers = {"embeddings.patch_embeddings.projection": stem, "layernorm": vector}
    prefix, scales = "encoder.layer", ()
    if layout.startswith("timm"):
        prefix, scales = "blocks", ("ls1.gamma", "ls2.gamma") if "scale" in layout else ()
        embeddings = {"cls_token": token, "pos_embed": table}
        layers = {"patch_embed.proj": stem, "norm": vector}
        block = {"attn.qkv": (3 * width, width), "attn.proj": square, "mlp.fc1": up, "mlp.fc2": down}
        block |= {"norm1": vector, "norm2": vector}
    elif layout == "vit":
        layers["pooler.dense"] = square
        block = attention | {"intermediate.dense": up, "output.dense": down}
        block |= {"layernorm_before": vector, "layernorm_after": vector}
    elif layout == "dinov2":
        embeddings["embeddings.mask_token"] = (1, width)
        scales = ("layer_scale1.lambda1", "layer_scale2.lambda1")
        first, second = ("fc1", "fc2") if inner == outer else ("weights_in", "weights_out")
        block = attention | {f"mlp.{first}": up, f"mlp.{second}": down, "norm1": vector, "norm2": vector}
    else:
        prefix = "vision_model.encoder.layers"
        embeddings = {
            "vision_model.embeddings.class_embedding": vector,
            "vision_model.embeddings.position_embedding.weight": table[1:],
            "vision_model.embeddings.position_ids": (1, positions),
            "vision_model.embeddings.patch_embedding.weight": stem,
            "visual_projection.weight": (512, width),
            "text_model.embeddings.token_embedding.weight": (9, 9),
            "logit_scale": (),
        }
        layers = {"vision_model.pre_layrnorm": vector, "vision_model.post_layernorm": vector}
        block = {f"self_attn.{name}_proj": square for name in ("q", "k", "v", "out")}
        block |= {"mlp.fc1": up, "mlp.fc2": down, "layer_norm1": vector, "layer_norm2": vector}
    if registers:
        embeddings["embeddings.register_tokens" if layout == "dinov2" else "reg_token"] = (
            1,
            registers,
            width,
        )
    layers |= {f"{prefix}.{i}.{name}": shape for i in range(depth) for name, shape in block.items()}
    shapes = embeddings | {f"{prefix}.{i}.{name}": vector for i in range(depth) for name in scales}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def generated(shapes):
    generator = torch.Generator().manual_seed(0)
    return {name: 0.3 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def tiny(seed=0, name="test_resnet"):
    return load_encoder(EncoderChoice(name, random_seed=seed))


def test_every_row_is_covered_here():
    assert set(encoder_table()) == {*PUBLISHED_VITS, "resnet18", "resnet50", "retccl", "ctranspath"}


@pytest.mark.parametrize("name", PUBLISHED_VITS)
def test_a_vit_recipe_takes_weights_of_the_published_shapes(name):
    recipe, published = encoder_table()[name], PUBLISHED_VITS[name]
    weights = {key: torch.empty(shape, device="meta") for key, shape in vit_shapes(*published).items()}
    encoder = Encoder(loaded_network(recipe, to_timm(weights), "generated"), recipe)
    assert encoder.dim == recipe.dim
    assert encoder.network.blocks[0].attn.num_heads == published[3]
    assert encoder.input_px(recipe.tile_px) == recipe.tile_px


@pytest.mark.parametrize(("name", "layers"), [("resnet18", 18), ("resnet50", 50), ("retccl", 50)])
def test_a_resnet_recipe_takes_torchvisions_weights(name, layers):
    import torchvision

    with torch.device("meta"):
        weights = getattr(torchvision.models, f"resnet{layers}")(num_classes=128).state_dict()
    recipe = encoder_table()[name]
    assert Encoder(loaded_network(recipe, to_timm(weights), "generated"), recipe).dim == recipe.dim


def test_ctranspath_takes_the_layout_of_the_first_swin():
    recipe = replace(encoder_table()["ctranspath"], arguments={"depths": (1, 1, 1, 1)})
    original = Encoder(random_network(recipe, 0), recipe).eval()
    weights = {"layers.0.blocks.0.attn.relative_position_index": torch.zeros(49, 49)}
    for key, value in original.network.state_dict().items():
        for stage in (1, 2, 3):
            key = key.replace(f"layers.{stage}.downsample", f"layers.{stage - 1}.downsample")
        weights[key] = value
    stem = [tuple(weights[f"patch_embed.proj.{place}.weight"].shape) for place in (0, 3, 6)]
    assert stem == [(12, 3, 3, 3), (24, 12, 3, 3), (96, 24, 1, 1)]
    loaded = Encoder(loaded_network(recipe, to_timm(weights), "generated"), recipe).eval()
    assert loaded.weights_hash() == original.weights_hash()
    assert loaded(PIXELS[:1]).shape == (1, 768)


def dinov2_by_hand(weights, images, heads):
    """One block of DINOv2 with registers and SwiGLU, straight from transformers' names."""

    def layer(function, name, x, *arguments):
        return function(x, *arguments, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name, x):
        return layer(functional.layer_norm, name, x, x.shape[-1:])

    stem, block = "embeddings.patch_embeddings.projection", "encoder.layer.0"
    x = functional.conv2d(images, weights[f"{stem}.weight"], weights[f"{stem}.bias"], 16).flatten(2).mT
    x = torch.cat([weights["embeddings.cls_token"], x], 1) + weights["embeddings.position_embeddings"]
    x = torch.cat([x[:, :1], weights["embeddings.register_tokens"], x[:, 1:]], 1)
    query, key, value = (
        layer(functional.linear, f"{block}.attention.attention.{name}", norm(f"{block}.norm1", x))
        .unflatten(2, (heads, -1))
        .transpose(1, 2)
        for name in ("query", "key", "value")
    )
    mixed = ((query @ key.mT / query.shape[-1] ** 0.5).softmax(-1) @ value).transpose(1, 2).flatten(2)
    mixed = layer(functional.linear, f"{block}.attention.output.dense", mixed)
    x = x + weights[f"{block}.layer_scale1.lambda1"] * mixed
    gate, passed = layer(functional.linear, f"{block}.mlp.weights_in", norm(f"{block}.norm2", x)).chunk(2, -1)
    inner = layer(functional.linear, f"{block}.mlp.weights_out", functional.silu(gate) * passed)
    return norm("layernorm", x + weights[f"{block}.layer_scale2.lambda1"] * inner)


def test_a_transformers_folder_gives_the_values_of_its_own_maths(tmp_path):
    weights = generated(vit_shapes("dinov2", 24, 1, 2, 16, 80, 40, 5, 2))
    save_file(weights, tmp_path / "model.safetensors")
    config = {"model_type": "dinov2", "num_attention_heads": 2, "layer_norm_eps": 1e-5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.5, 0.5], "image_std": [1, 1, 1]}'
    )
    tokens = dinov2_by_hand(weights, PIXELS[:1].permute(0, 3, 1, 2) / 255 - 0.5, heads=2)
    encoder = load_encoder(tmp_path)
    torch.testing.assert_close(encoder(PIXELS[:1]), tokens[:, 0], atol=1e-4, rtol=1e-4)
    both = Encoder(encoder.network, replace(encoder.recipe, pooling="token+avg"))
    expected = torch.cat([tokens[:, 0], tokens[:, 3:].mean(1)], 1)
    torch.testing.assert_close(both(PIXELS[:1]), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_saved_encoder_comes_back_and_timm_loads_it(tmp_path, name):
    encoder = tiny(name=name)
    save_encoder(encoder, tmp_path / "saved")
    assert load_encoder(tmp_path / "saved").provenance() == encoder.provenance()
    network = timm.create_model(f"local-dir:{tmp_path / 'saved'}", pretrained=True).eval()
    images = (PIXELS.permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    torch.testing.assert_close(network(images), encoder(PIXELS))


def test_random_weights_follow_their_seed_alone():
    before = torch.get_rng_state()
    assert tiny(1).weights_hash() == tiny(1).weights_hash() != tiny(2).weights_hash()
    assert torch.equal(before, torch.get_rng_state())


def test_training_changes_the_hash():
    encoder = tiny().train()
    before = encoder.weights_hash()
    encoder(PIXELS.float()).sum().backward()
    torch.optim.SGD(encoder.parameters(), lr=0.1).step()
    assert encoder.weights_hash() != before


@pytest.mark.parametrize(("tile_px", "input_px"), [(150, 144), (256, 256), (16, 16)])
def test_a_vit_takes_any_tile_size(tile_px, input_px):
    encoder = tiny(name="test_vit")
    assert encoder.input_px(tile_px) == input_px
    assert encoder(torch.zeros(1, tile_px, tile_px, 3)).shape == (1, encoder.dim)


def test_early_layers_are_the_means_of_the_earlier_stages():
    encoder = tiny()
    network = encoder.network
    stem = network.act1(network.bn1(network.conv1(encoder.images(PIXELS))))
    found = encoder.all_layers(PIXELS)
    assert found.shape[1] == encoder.dim + encoder.early_dim
    torch.testing.assert_close(found[:, : encoder.dim], encoder(PIXELS))
    torch.testing.assert_close(found[:, encoder.dim :][:, : stem.shape[1]], stem.mean(dim=(2, 3)))


def test_a_bare_checkpoint_is_recognised_or_named(tmp_path):
    encoder, file = tiny(), tmp_path / "last.ckpt"
    state = {f"module.{key}": value for key, value in encoder.network.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state | {"module.fc.bias": torch.zeros(2)}}, file)
    assert load_encoder(file).provenance().key == encoder.provenance().key
    assert load_encoder(EncoderChoice("test_resnet", str(file))).provenance().key == encoder.provenance().key


def test_a_bare_vit_is_recognised_unless_it_may_need_its_own_normalisation(tmp_path):
    file = tmp_path / "net.pth"
    torch.save(generated(vit_shapes("timm+scale", 192, 1, 3, 16, 64, 32, 4, 1)), file)
    assert load_encoder(file)(PIXELS).shape == (2, 192)
    shapes = vit_shapes(*PUBLISHED_VITS["lunit-vits16"])
    torch.save({key: torch.zeros(()).expand(shape) for key, shape in shapes.items()}, file)
    with pytest.raises(HistomarkError, match="shapes of lunit-vits16"):
        load_encoder(file)


def test_loading_is_strict(tmp_path):
    state = tiny().network.state_dict()
    del state["layer2.0.conv1.weight"]
    save_file(state, tmp_path / "part.safetensors")
    with pytest.raises(HistomarkError, match=r"missing: layer2\.0\.conv1\.weight"):
        load_encoder(EncoderChoice("test_resnet", str(tmp_path / "part.safetensors")))


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Payload()}, tmp_path / "net.pth")
    with pytest.raises(HistomarkError, match="never loaded"):
        load_encoder(tmp_path / "net.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("virchov2", "Did you mean virchow2"), ("weights/net.pth", "not a file"), ("retccl", "best_ckpt.pth")],
)
def test_what_cannot_be_loaded_says_what_to_do(name, message):
    with pytest.raises(HistomarkError, match=message):
        load_encoder(name)


def failing_hub(monkeypatch, error, cached=None):
    def download(*_, **__):
        raise error

    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: cached)
    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "get_hf_file_metadata", download)


def test_a_gated_or_unreachable_model_gets_its_steps(monkeypatch):
    response = SimpleNamespace(status_code=401, headers={}, request=None)
    failing_hub(monkeypatch, GatedRepoError("gated", response=response))
    with pytest.raises(HistomarkError, match=r"Ask for access at \S+MahmoodLab/UNI.*hf auth login"):
        load_encoder("UNI")
    failing_hub(monkeypatch, LocalEntryNotFoundError("offline"))
    with pytest.raises(HistomarkError, match=r"cannot be reached.*--encoder-weights"):
        load_encoder("phikon")


def test_a_cached_timm_model_loads_without_the_network(monkeypatch, tmp_path):
    network = timm.create_model("test_convnext").eval()
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    failing_hub(monkeypatch, AssertionError("asked the hub"), cached=str(tmp_path / "model.safetensors"))
    encoder = load_encoder("test_convnext")
    network.reset_classifier(0)
    torch.testing.assert_close(encoder(PIXELS), network(encoder.images(PIXELS)))
    assert encoder.all_layers(PIXELS).shape == (2, encoder.dim)


def test_other_tools_names_find_the_same_row():
    assert find_recipe("uni_v2") is find_recipe("hf-hub:MahmoodLab/UNI2-h") is encoder_table()["uni2-h"]
    assert find_recipe("resnet50.tv_in1k") is None


def test_the_table_and_the_store_need_no_torch():
    modules = ", ".join(f"histomark.features.{name}" for name in ("table", "estimate", "discover", "extract"))
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)"], check=True
    )
