import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from histomark.heads import transmil
from histomark.heads.classifier import BagClassifier
from histomark.heads.layout import Layout
from histomark.heads.registry import build_head, recipe_for
from histomark.heads.settings import HeadSettings


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def exact_attention(queries, keys, values):
    return (queries @ keys.mT / keys.shape[-1] ** 0.5).softmax(dim=-1) @ values


def head(width=16):
    return build_head(6, 3, recipe_for(HeadSettings("transmil", width=width))).eval()


def test_the_iteration_reaches_the_pseudo_inverse():
    matrices = torch.randn(2, 6, 6, dtype=torch.float64).softmax(dim=-1)
    torch.testing.assert_close(transmil.pseudo_inverse(matrices, steps=25), torch.linalg.pinv(matrices))


def test_segments_cover_every_token_once():
    means = transmil.segment_means(torch.arange(7.0)[:, None], 3)
    assert means.ravel().tolist() == [1, 3.5, 5.5]


def test_with_a_landmark_for_each_token_nystrom_attention_is_exact():
    parts = torch.randn(3, 1, 2, 12, 8, dtype=torch.float64)
    torch.testing.assert_close(
        transmil.nystrom_attention(*parts, landmarks=12, steps=30), exact_attention(*parts)
    )


def test_nystrom_attention_nears_exact_attention_as_landmarks_are_added():
    # Runs of like tokens, as neighbouring tiles are.
    parts = torch.randn(3, 1, 2, 16, 16).repeat_interleave(25, dim=3) + 0.03 * torch.randn(3, 1, 2, 400, 16)
    exact = exact_attention(*parts)
    errors = [
        (transmil.nystrom_attention(*parts, marks) - exact).norm() / exact.norm() for marks in (2, 8, 64)
    ]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.1


@pytest.mark.parametrize("count", [2, 20, 65, 200])
def test_the_filter_is_a_convolution_along_the_tokens(count):
    values, taps = torch.randn(1, 2, count, 1), torch.randn(2, 33)
    expected = [np.correlate(np.pad(values[0, h, :, 0], 16), taps[h].numpy()) for h in range(2)]
    np.testing.assert_allclose(transmil.filter_along(values, taps)[0, ..., 0], expected, atol=1e-4)


@pytest.mark.parametrize("count", [2, 26])
def test_the_class_token_shortcut_equals_the_whole_layer(count):
    layer, tokens = transmil.SelfAttention(20).eval(), torch.randn(3, count, 20)
    torch.testing.assert_close(layer.class_token(tokens), layer(tokens)[:, 0])


def test_the_position_encoder_is_the_input_plus_three_convolutions():
    encoder, tokens = transmil.PositionEncoder(4), torch.randn(1, 26, 4)
    grid = tokens[:, 1:].mT.reshape(1, 4, 5, 5)
    expected = grid + sum(
        functional.conv2d(grid, layer.weight, layer.bias, padding="same", groups=4)
        for layer in encoder.children()
    )
    torch.testing.assert_close(encoder(tokens), torch.cat([tokens[:, :1], expected.flatten(2).mT], dim=1))


@pytest.mark.parametrize(("tiles", "rows"), [(1, [0]), (2, [0, 1, 0, 1]), (7, [0, 1, 2, 3, 4, 5, 6, 0, 1])])
def test_a_bag_is_squared_with_its_first_tiles(tiles, rows):
    assert transmil.squared(torch.tensor([-1]), torch.arange(tiles)).tolist() == [-1, *rows]


def test_a_bag_gets_the_same_answer_alone_and_in_a_batch():
    network, sizes = head(), [7, 1, 90, 5, 83]
    bags = [torch.randn(size, 6) for size in sizes]
    layout = Layout(sizes)
    together = network(torch.cat(bags), layout)
    for bag, logits, attention in zip(bags, together.logits, layout.split(together.attention), strict=True):
        alone = network(bag, Layout([len(bag)]))
        torch.testing.assert_close(alone.logits[0], logits)
        torch.testing.assert_close(alone.attention, attention)
        assert attention.shape == (len(bag), 1)
        assert attention.sum().item() == pytest.approx(1)


def test_a_small_bag_pays_for_no_landmarks_and_a_large_one_uses_them(monkeypatch):
    lengths = []
    monkeypatch.setattr(transmil, "nystrom_attention", lambda q, k, v, marks: lengths.append(q.shape[2]) or v)
    head(width=128)(torch.randn(64 + 400, 6), Layout([64, 400]))
    assert lengths == [401]


@pytest.mark.parametrize("size", [16, 81])
def test_it_learns_from_a_fifth_of_the_tiles_and_attends_to_them(size):
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    telling = rng.random((60, size)).argsort(axis=1) < size // 5
    tissue = np.where(telling, labels[:, None], rng.integers(3, 5, size=(60, size)))
    bags = rng.normal(size=(5, 16))[tissue] + 0.5 * rng.normal(size=(60, size, 16))
    model = BagClassifier("transmil", width=32, epochs=12, batch_bags=12, learning_rate=5e-3)
    model.fit(bags[:36], labels[:36])
    assert model.score(bags[36:], labels[36:]) > 0.9
    assert roc_auc_score(telling[36:].ravel(), np.concatenate(model.attention(bags[36:]))) > 0.8
