"""Small models with random weights, whose sizes all differ from the real ones'."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TOKENS = 41


def save_tiny_model(folder, **encoder):
    from transformers import ParakeetFeatureExtractor, ParakeetForTDT, ParakeetTDTConfig

    sizes = dict(
        hidden_size=64, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=2, intermediate_size=96,
        num_mel_bins=80, subsampling_conv_channels=16, conv_kernel_size=5, attention_bias=True, convolution_bias=True,
        scale_input=True,
    )  # fmt: skip
    config = ParakeetTDTConfig(
        encoder_config=sizes | encoder, vocab_size=TOKENS, blank_token_id=TOKENS - 1, decoder_hidden_size=48,
        num_decoder_layers=1, durations=[0, 1, 2, 3], pad_token_id=0,
    )  # fmt: skip
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = _randomize(ParakeetForTDT(config))
        model.joint.head.bias[TOKENS - 1] += 1.5  # some blanks
        model.joint.head.weight[:TOKENS] *= 8  # The same tokens, with a confidence that passes for speech.
        model.joint.head.bias[:TOKENS] *= 8
        model.joint.head.bias[TOKENS] -= 9  # The reference never leaves a frame on which a token repeats.
    model.generation_config.decoder_start_token_id = TOKENS - 1
    model.generation_config.suppress_tokens = list(range(TOKENS, TOKENS + 4))
    model.save_pretrained(folder)
    features = ParakeetFeatureExtractor(feature_size=80).to_dict()
    (folder / "processor_config.json").write_text(json.dumps({"feature_extractor": features}, default=str))
    pieces = ["<pad>", *(f"{'▁' * (number % 2)}t{number}" for number in range(1, TOKENS - 1)), "<blank>"]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def _randomize(model):
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, 1.5 * tensor[0].numel() ** -0.5)
        elif tensor.is_floating_point():
            tensor.normal_(float("running_var" in name or ("norm" in name and "weight" in name)), 0.1)
    return model


@torch.no_grad()
def save_tiny_wav2vec2(folder, letters="abcdefgh", **settings):
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    vocabulary = {token: number for number, token in enumerate([*letters, "|", "[UNK]", "[PAD]"])}
    config = Wav2Vec2Config(
        vocab_size=len(vocabulary), pad_token_id=len(vocabulary) - 1, hidden_size=48, num_hidden_layers=2,
        num_attention_heads=2, intermediate_size=80, conv_dim=[32] * 7, num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=3, **settings,
    )  # fmt: skip
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = _randomize(Wav2Vec2ForCTC(config))
    model.wav2vec2.encoder.pos_conv_embed.conv.parametrizations.weight.original0.fill_(1)
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "[PAD]", "unk_token": "[UNK]"}))
    return folder


@torch.no_grad()
def save_tiny_whisper(folder):
    """Its tokens are bytes, and its decoder is cut down as turbo's is."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    control = "endoftext startoftranscript en de translate transcribe startofprev notimestamps".split()
    tokenizer = Tokenizer(models.BPE({it: n for n, it in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.add_special_tokens([f"<|{name}|>" for name in control])
    config = WhisperConfig(
        vocab_size=264, d_model=32, encoder_layers=2, decoder_layers=1, encoder_attention_heads=2,
        decoder_attention_heads=2, encoder_ffn_dim=48, decoder_ffn_dim=48, max_target_positions=24,
        pad_token_id=256, bos_token_id=256, eos_token_id=256, decoder_start_token_id=257, begin_suppress_tokens=[256],
    )  # fmt: skip
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = _randomize(WhisperForConditionalGeneration(config))
    model.model.decoder.embed_positions.weight *= 4  # so that it does not repeat one token
    model.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps({"is_multilingual": True}))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
