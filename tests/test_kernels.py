"""Each Triton kernel against its twin: on the GPU where there is one, else in Triton's interpreter."""

import dataclasses

import pytest
import torch

from earful.kernels.attention import Positions, reach_for
from earful.kernels.card import card_of
from earful.kernels.casts import FP8, cast
from earful.kernels.dense_convolution import Convolution
from earful.kernels.linear import Dense
from earful.kernels.packing import Geometry
from earful.kernels.pooling import ContextGate
from earful.kernels.subsampling import Filters, Subsampler
from earful.kernels.suite import TWINS, KernelMismatchError, checking, triton_kernels
from earful.kernels.tokens import TOKEN_FIELDS
from earful.kernels.transducer import Cursors, Vocabulary
from earful.kernels.waveform import Extractor
from earful.models.campplus import network as campplus
from earful.models.campplus.form import Form
from earful.models.catalog import open_model
from earful.models.parakeet.features import filter_bank
from earful.models.whisper import network as whisper
from tests.support.batches import DEVICE, packing_of
from tests.support.speech import SPEECH

pytest.importorskip("triton")
if DEVICE.type == "cuda" and not card_of(DEVICE).runs_triton:
    pytest.skip("Triton does not support this card", allow_module_level=True)

KERNELS = triton_kernels()
# The interpreter has no arithmetic in bfloat16.
HALF = torch.bfloat16 if DEVICE.type == "cuda" else torch.float16
TOLERANCE = 0.02 if DEVICE.type == "cuda" else 0.003
SHORT_CLIPS = [1600, 8 * 1280 + 159, 3 * 1280 + 160, 5 * 1280 - 1]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape, dtype=torch.float32, scale=1.0):
    return (torch.randn(shape) * scale).to(DEVICE, dtype)


def assert_twins_agree(name, *arguments, tolerance=TOLERANCE):
    result, expected = getattr(KERNELS, name)(*arguments), getattr(TWINS, name)(*arguments)
    assert result.dtype == expected.dtype
    floor = tolerance * float(expected.float().std())
    torch.testing.assert_close(result.float(), expected.float(), rtol=tolerance, atol=2 * floor)


@pytest.fixture(params=[0, 1, 2], ids=["large tile", "middling tile", "small tile"])
def every_tiling(request, monkeypatch):
    from earful.kernels import linear_triton

    tiling = linear_triton._tilings(card_of(DEVICE))[request.param]
    monkeypatch.setattr(linear_triton, "choose_tiling", lambda *_, **__: tiling)
    # Few multiprocessors, so that each program of the persistent kernel walks several tiles.
    monkeypatch.setattr(
        linear_triton, "card_of", lambda device: dataclasses.replace(card_of(device), multiprocessors=3)
    )


@pytest.mark.parametrize(
    ("activation", "bias", "residual"),
    [
        ("none", 0, False),
        ("none", 1, True),
        ("relu", 1, True),
        ("silu", 0, False),
        ("gelu", 1, False),
        ("glu", 1, False),
    ],
)
def test_linear(every_tiling, activation, bias, residual):
    dense = Dense.of(random(416, 208, scale=0.07), random(416, scale=bias), activation, HALF, HALF)
    strided = random(150, 256, dtype=HALF)[:, 16:224]
    assert_twins_agree("linear", strided, dense, random(150, 416, dtype=HALF) if residual else None)


@pytest.mark.skipif(not card_of(DEVICE).has_fp8, reason="the card has no FP8")
def test_linear_in_fp8(every_tiling):
    dense = Dense.of(random(288, 256, scale=0.06), random(288), "silu", FP8, HALF)
    assert_twins_agree("linear", cast(random(70, 256), FP8), dense, None, tolerance=0.02)


def test_linear_on_rows_that_overlap(every_tiling):
    dense = Dense.of(random(64, 96, scale=0.1), random(64), "gelu", HALF, HALF)
    assert_twins_agree("linear", random(141 * 32, dtype=HALF).unfold(0, 96, 64), dense, None)


def test_linear_gives_float32_logits_of_any_width():
    dense = Dense.of(random(45, 48, scale=0.1), random(45), "none", HALF, torch.float32)
    assert_twins_agree("linear", random(3, 48, dtype=HALF), dense, None)


@pytest.mark.parametrize(("width", "activation"), [(96, "gelu"), (1024, "none")])
def test_layer_norm(width, activation):
    x = random(9, width, dtype=HALF) * 30 + 5
    assert_twins_agree("layer_norm", x, random(width), random(width), HALF, activation)


@pytest.mark.parametrize("head_size", [32, 128])
def test_attention(head_size):
    packing = packing_of([rows * 1280 for rows in (2, 64, 65, 192, 17)], 70, DEVICE)
    size = 2 * reach_for(192)
    positions = Positions(random(2, size, head_size, dtype=HALF), random(2, size))
    qkv = random(packing.rows, 3, 2 * head_size)
    qkv[:, 0] *= head_size**-0.5
    assert_twins_agree("attend", qkv.flatten(1).to(HALF), positions, packing, HALF, tolerance=2 * TOLERANCE)


@pytest.mark.parametrize(("taps", "width"), [(9, 1024), (5, 80)])
def test_depthwise_convolution(taps, width):
    packing = packing_of([*SHORT_CLIPS, 21 * 1280], 3, DEVICE)
    x = random(packing.rows, width, dtype=HALF)
    assert_twins_agree("depthwise_conv", x, random(taps, width, scale=0.3), random(width), packing, HALF)


@pytest.mark.parametrize(("mels", "width"), [(128, 256), (80, 16)])
def test_subsampling(mels, width):
    packing = packing_of([*SHORT_CLIPS, 25 * 1280 + 640], 0, DEVICE)
    first, second, third = (Filters(random(9, width, scale=0.3), random(width)) for _ in range(3))
    mix = Dense.of(random(width, width, scale=width**-0.5), random(width), "relu", HALF, HALF)
    layers = Subsampler(first, second, lambda x: TWINS.linear(x, mix, None), third)
    assert_twins_agree("subsample", random(packing.rows * 8, mels), layers, packing, HALF)


@pytest.mark.parametrize("mels", [128, 80])
def test_log_mel(tiny_model, mels):
    bank = filter_bank(dataclasses.replace(open_model(str(tiny_model))._config, mels=mels), DEVICE)
    lengths = [*SHORT_CLIPS, 50_001, 3200]
    samples = torch.tensor(SPEECH[: sum(lengths)], device=DEVICE)
    samples[-3200:] = 0
    assert_twins_agree("log_mel", samples, bank, packing_of(lengths, 5, DEVICE), tolerance=0.002)


def test_kaldis_log_mel():
    bank, lengths = campplus.kaldi_filter_bank(Form(80, "povey", 1, 0, None, None), DEVICE), [8000, 8161, 4399]
    samples = torch.tensor(SPEECH[: sum(lengths)], device=DEVICE) + 0.1
    assert_twins_agree("log_mel", samples, bank, packing_of(lengths, 5, DEVICE, bank.geometry), tolerance=0.002)


def test_whispers_log_mel():
    geometry = dataclasses.replace(whisper.GEOMETRY, window=64)
    bank, lengths = dataclasses.replace(whisper.filter_bank(128, DEVICE), geometry=geometry), [64 * 160, 3333]
    samples = torch.tensor(SPEECH[3000:][: sum(lengths)], device=DEVICE)
    assert_twins_agree("log_mel", samples, bank, packing_of(lengths, 32, DEVICE, geometry), tolerance=0.002)


@pytest.mark.parametrize("head_size", [64, 24])
def test_plain_attention(head_size):
    packing = packing_of([rows * 320 for rows in (1, 64, 65, 200)], 70, DEVICE, Geometry(320, 1, gap=1, tile=128))
    qkv = random(packing.rows, 3 * 2 * head_size, dtype=HALF, scale=0.6)
    assert_twins_agree("attend_plain", qkv, 2, packing, HALF, HALF)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_the_processors_attention_is_a_softmax_however_high_the_scores(dtype, tolerance):
    packing, parts = packing_of([70 * 320], geometry=Geometry(320, 1)), torch.randn(70, 3, 4, 16)
    parts[:, 0] *= torch.tensor([0, 0.3, 2, 12])[:, None]
    parts[:, 1] += 5
    expected = torch.nn.functional.scaled_dot_product_attention(*parts.permute(1, 2, 0, 3), scale=1.0).transpose(0, 1)
    found = TWINS.attend_plain(parts.flatten(1), 4, packing, dtype, torch.float32).view_as(expected)
    assert ((found - expected).norm(dim=(0, 2)) < tolerance * expected.norm(dim=(0, 2))).all()


def test_attention_over_a_cache():
    slots, lengths = torch.tensor([[2, 0, 2, 1], [1, 150, 65, 64]], device=DEVICE)
    queries, cache = random(4, 3 * 48, dtype=HALF, scale=0.5)[:, :48], random(3, 2, 2, 150, 24, dtype=HALF)
    for lineage in (None, torch.randint(3, (3, 150), device=DEVICE)):
        assert_twins_agree("attend_cache", queries, cache, slots, lengths, lineage)


@pytest.mark.parametrize(("normalizes", "has_group_norm"), [(True, True), (False, False)])
def test_waveform_features(normalizes, has_group_norm):
    def rest(x):
        return x.unfold(0, 79, 64).float().sum(2).to(x.dtype)

    lengths, norm = [3399, 400, 5000], (random(40), random(40)) if has_group_norm else None
    packing = packing_of(lengths, 0, DEVICE, Geometry(320, 1, overhang=80, gap=1))
    layers = Extractor(normalizes, random(10, 40), random(40, scale=0.01), 5, norm, rest)
    samples = torch.tensor(SPEECH[3000:][: sum(lengths)], device=DEVICE) + 0.01
    assert_twins_agree("waveform_features", samples, layers, packing, HALF)


def within_clips(packing, per_row, *shape):
    """Random numbers where there is audio, and zeros elsewhere."""
    x = random(packing.rows * per_row, *shape, dtype=HALF, scale=0)
    for clip in packing.clips:
        x[clip.first_row * per_row :][: packing.filled(clip, per_row)].normal_()
    return x


@pytest.mark.parametrize(
    ("gap", "per_row", "x_shape", "weight_shape", "settings"),
    [
        (2, 2, (8, 1), (32, 1, 3, 3), {}),
        (2, 2, (8, 32), (32, 32, 3, 3), {"stride": (1, 2)}),
        (2, 2, (80,), (144, 80, 5), {"stride": (2, 1)}),
        (2, 1, (128,), (32, 128, 3), {"dilation": 2}),
        (0, 2, (48,), (48, 48, 3), {"stride": (2, 1)}),
        (1, 1, (48,), (48, 24, 16), {}),
    ],
    ids=["one channel", "over bands", "strided", "dilated", "no gap", "in groups, with even taps"],
)
def test_dense_convolution(gap, per_row, x_shape, weight_shape, settings):
    packing = packing_of([1600, 21 * 320 + 160, 40 * 320], 3, DEVICE, Geometry(160, 2, gap=gap))
    layer = Convolution.of(random(*weight_shape, scale=0.1), random(weight_shape[0]), HALF, "gelu", **settings)
    x = within_clips(packing, per_row, *x_shape)
    residual = torch.randn_like(TWINS.convolve(x, layer, packing, None))
    assert_twins_agree("convolve", x, layer, packing, residual)


@pytest.mark.parametrize("has_ceiling", [False, True])
def test_a_pointwise_convolution_clamps_columns_of_a_wider_matrix(has_ceiling):
    packing, low = packing_of([8000, 9000], 3, DEVICE, campplus.GEOMETRY), random(96, dtype=HALF)
    bounds = {"low": low, "high": low + 1 if has_ceiling else None}
    layer = Convolution.of(random(128, 96, 1, scale=0.1), random(128), HALF, "relu", **bounds)
    assert_twins_agree("convolve", random(packing.rows, 160, dtype=HALF)[:, :96], layer, packing, None)


def test_pooling():
    packing = packing_of([rows * 320 + 240 for rows in (30, 99, 100, 101, 250)], 70, DEVICE, campplus.GEOMETRY)
    x, y = within_clips(packing, 1, 96).abs() * random(96, dtype=HALF), within_clips(packing, 1, 24)
    gate = ContextGate(random(48, 96, scale=0.3), random(48), random(24, 48, scale=0.1), random(24))
    outs = random(packing.rows, 64, dtype=HALF).repeat(2, 1, 1)
    for kernels, out in zip((KERNELS, TWINS), outs, strict=True):
        kernels.gate_by_context(y, x, gate, packing, out[:, 16:40])
    torch.testing.assert_close(*outs, rtol=TOLERANCE, atol=TOLERANCE)
    assert_twins_agree("pool_statistics", x, packing, 5, tolerance=1e-5)


def test_lstm_cell():
    gates, wanted = random(4, 4 * 48, scale=3), torch.tensor([1, 0, 1, 1], dtype=torch.int32, device=DEVICE)
    states = [(random(4, 48), random(4, 3, 48, dtype=HALF))]
    states.append(tuple(tensor.clone() for tensor in states[0]))
    for kernels, (cell, hidden) in zip((KERNELS, TWINS), states, strict=True):
        kernels.lstm_cell(gates, cell, hidden[:, 1], wanted)
    torch.testing.assert_close(*states, rtol=TOLERANCE, atol=TOLERANCE)


def test_advance_through_whole_clips():
    def integers(values):
        return torch.tensor(values, dtype=torch.int32, device=DEVICE)

    allowed = integers([[1] * 7, [0, 1, 0, 0, 1, 0, 1]]).to(torch.int8)
    vocabulary = Vocabulary(random(7, 24, dtype=HALF), integers([0, 1, 3]), allowed, blank=6, max_repeats=2)
    encoded = random(20, 24, dtype=HALF)

    def fresh():
        cursors = Cursors(*integers([[0, 9, 11, 0], [9, 11, 20, 0], [0, 18, 22, 0], [0] * 4, [1] * 4, [0, 0, 1, 0]]))
        return cursors, random(41, TOKEN_FIELDS, scale=0), encoded[:4, None].repeat(1, 2, 1)[:, 0], encoded[:4].clone()

    ours, theirs = fresh(), fresh()
    for _ in range(18):
        logits = random(4, 10)
        logits[:, 7] += 1  # often stay, so that the limit on repeats is met
        KERNELS.advance(logits, vocabulary, encoded, *ours)
        TWINS.advance(logits, vocabulary, encoded, *theirs)
        torch.testing.assert_close(ours, theirs)
    assert (ours[0].row >= ours[0].end).all()
    assert set(ours[1][22 : ours[0].written[2], 0].tolist()) == {1, 4}


def test_the_check_catches_a_kernel_that_spoils_one_row():
    def faulty(*arguments):
        result = KERNELS.layer_norm(*arguments)
        result[17] = result[16]
        return result

    arguments = random(200, 64, dtype=HALF), random(64), random(64), HALF
    assert checking("layer_norm", KERNELS.layer_norm)(*arguments).shape == (200, 64)
    with pytest.raises(KernelMismatchError, match="layer_norm"):
        checking("layer_norm", faulty)(*arguments)
