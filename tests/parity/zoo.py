"""Thirteen tiny architectures, and the ways in which PyTorch exports them. All seeds are fixed."""

import dataclasses
import hashlib
import os
from importlib.metadata import version
from pathlib import Path

import torch
import torchvision
import transformers as hf
from torch import nn

SEED = 1234
VOCAB, WIDTH, HEADS, LAYERS, HIDDEN = 97, 32, 4, 2, 48
BATCH, LENGTH = 3, 7


@dataclasses.dataclass
class Case:
    module: nn.Module
    inputs: dict  # input name -> example tensor, in call order
    axes: dict  # input name -> {axis: symbolic name}
    dynamo_axes: dict | None = None  # used instead where dynamo cannot keep an axis symbolic


@dataclasses.dataclass
class Recipe:
    dynamo: bool
    train_mode: bool = False
    flags: dict = dataclasses.field(default_factory=dict)


RECIPES = {
    # What a user gets without thinking about training.
    "dynamo": Recipe(dynamo=True),
    "legacy": Recipe(dynamo=False),
    # Inference behaviour, but every parameter keeps its name, layout and identity.
    "dynamo_keep": Recipe(dynamo=True, flags={"optimize": False}),
    "legacy_keep": Recipe(
        dynamo=False,
        flags={"do_constant_folding": False, "keep_initializers_as_inputs": True},
    ),
    # Training behaviour: dropout and batch statistics are asked for.
    "dynamo_train": Recipe(dynamo=True, train_mode=True, flags={"optimize": False}),
    "legacy_train": Recipe(
        dynamo=False,
        train_mode=True,
        flags={"do_constant_folding": False, "training": torch.onnx.TrainingMode.TRAINING},
    ),
}

# Exports that not every version of PyTorch can do.
KNOWN_FAILURES = {
    ("whisper", "dynamo_train"): "layer drop branches on a random number",
    ("wav2vec2", "dynamo_train"): "layer drop branches on a random number",
    ("resnet", "dynamo_train"): "BatchNorm updates its running statistics",
    ("mobilenetv3", "dynamo_train"): "BatchNorm updates its running statistics",
    ("unet", "dynamo_train"): "BatchNorm updates its running statistics",
}


class Logits(nn.Module):
    """Gives a transformers model positional inputs and a single output."""

    def __init__(self, model, names, **fixed):
        super().__init__()
        self.m, self.names, self.fixed = model, list(names), fixed

    def forward(self, *args):
        return self.m(**dict(zip(self.names, args, strict=True)), **self.fixed).logits


def tokens(length=LENGTH):
    return torch.randint(3, VOCAB, (BATCH, length))


def padding_mask(length=LENGTH, padded=2):
    mask = torch.ones(BATCH, length, dtype=torch.int64)
    mask[-1, -padded:] = 0
    return mask


def text_case(model, **fixed):
    inputs = {"input_ids": tokens(), "attention_mask": padding_mask()}
    axes = {name: {0: "batch", 1: "seq"} for name in inputs}
    return Case(Logits(model, inputs, **fixed), inputs, axes)


def image_case(module, size):
    return Case(module, {"image": torch.randn(BATCH, 3, size, size)}, {"image": {0: "batch"}})


def gpt2():
    config = hf.GPT2Config(
        vocab_size=VOCAB,
        n_positions=64,
        n_embd=WIDTH,
        n_layer=LAYERS,
        n_head=HEADS,
        bos_token_id=1,
        eos_token_id=2,
    )
    return text_case(hf.GPT2LMHeadModel(config), use_cache=False)


def llama():
    config = hf.LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=2,
        max_position_embeddings=64,
        tie_word_embeddings=True,
    )
    return text_case(hf.LlamaForCausalLM(config), use_cache=False)


def bert():
    config = hf.BertConfig(
        vocab_size=VOCAB,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        max_position_embeddings=64,
    )
    return text_case(hf.BertForMaskedLM(config))


def t5():
    # With the default fused attention, the dynamo exporter fails on a reshape in T5.
    config = hf.T5Config(
        vocab_size=VOCAB,
        d_model=WIDTH,
        d_kv=WIDTH // HEADS,
        d_ff=HIDDEN,
        num_layers=LAYERS,
        num_heads=HEADS,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=16,
        decoder_start_token_id=0,
        attn_implementation="eager",
    )
    inputs = {
        "input_ids": tokens(),
        "attention_mask": padding_mask(),
        "decoder_input_ids": tokens(5),
    }
    axes = {name: {0: "batch", 1: "seq"} for name in inputs}
    axes["decoder_input_ids"] = {0: "batch", 1: "target"}
    model = hf.T5ForConditionalGeneration(config)
    return Case(Logits(model, inputs, use_cache=False), inputs, axes)


def vit():
    config = hf.ViTConfig(
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        image_size=16,
        patch_size=4,
        num_labels=10,
    )
    return image_case(Logits(hf.ViTForImageClassification(config), ["pixel_values"]), 16)


def whisper():
    config = hf.WhisperConfig(
        vocab_size=VOCAB,
        num_mel_bins=8,
        d_model=WIDTH,
        encoder_layers=LAYERS,
        decoder_layers=LAYERS,
        encoder_attention_heads=HEADS,
        decoder_attention_heads=HEADS,
        encoder_ffn_dim=HIDDEN,
        decoder_ffn_dim=HIDDEN,
        max_source_positions=12,
        max_target_positions=64,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        suppress_tokens=None,
        begin_suppress_tokens=None,
    )
    # Without a decoder mask the model calls torch.diff, which the legacy exporter lacks.
    inputs = {
        "input_features": torch.randn(BATCH, 8, 24),
        "decoder_input_ids": tokens(5),
        "decoder_attention_mask": padding_mask(5),
    }
    axes = {name: {0: "batch", 1: "target"} for name in inputs}
    axes["input_features"] = {0: "batch"}
    model = hf.WhisperForConditionalGeneration(config)
    return Case(Logits(model, inputs, use_cache=False), inputs, axes)


def wav2vec2():
    # Time masking and layer drop draw random numbers in Python, so they are switched off.
    config = hf.Wav2Vec2Config(
        vocab_size=29,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        conv_dim=(16, 16),
        conv_kernel=(10, 3),
        conv_stride=(5, 2),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=4,
        mask_time_prob=0.0,
        layerdrop=0.0,
    )
    inputs = {"input_values": torch.randn(BATCH, 200)}
    axes = {"input_values": {0: "batch", 1: "samples"}}
    return Case(Logits(hf.Wav2Vec2ForCTC(config), inputs), inputs, axes)


def resnet():
    config = hf.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 16],
        depths=[1, 1],
        layer_type="basic",
        num_labels=10,
    )
    return image_case(Logits(hf.ResNetForImageClassification(config), ["pixel_values"]), 32)


def mobilenetv3():
    block = torchvision.models.mobilenetv3.InvertedResidualConfig
    blocks = [
        block(8, 3, 16, 8, True, "RE", 1, 1, 1.0),
        block(8, 5, 24, 16, True, "HS", 2, 1, 1.0),
    ]
    return image_case(torchvision.models.MobileNetV3(blocks, last_channel=32, num_classes=10), 32)


def convnext():
    block = torchvision.models.convnext.CNBlockConfig
    model = torchvision.models.ConvNeXt(
        [block(8, 16, 2), block(16, None, 1)], stochastic_depth_prob=0.1, num_classes=10
    )
    return image_case(model, 32)


class UNet(nn.Module):
    """Two levels: one goes up by transposed convolution, the other by bilinear resize."""

    def __init__(self):
        super().__init__()

        def stage(channels_in, channels_out, norm, activation):
            conv = nn.Conv2d(channels_in, channels_out, 3, padding=1)
            return nn.Sequential(conv, norm, activation)

        self.down1 = stage(3, 8, nn.BatchNorm2d(8), nn.ReLU())
        self.down2 = stage(8, 16, nn.GroupNorm(4, 16), nn.SiLU())
        self.bottom = stage(16, 16, nn.InstanceNorm2d(16), nn.LeakyReLU(0.1))
        self.grow = nn.ConvTranspose2d(16, 16, 2, stride=2)
        self.up2 = stage(32, 8, nn.GroupNorm(4, 8), nn.SiLU())
        self.up1 = stage(16, 8, nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, image):
        fine = self.down1(image)
        middle = self.down2(nn.functional.max_pool2d(fine, 2))
        coarse = self.bottom(nn.functional.avg_pool2d(middle, 2))
        x = self.up2(torch.cat([self.grow(coarse), middle], 1))
        x = nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear")
        return self.head(self.up1(torch.cat([x, fine], 1)))


def unet():
    return image_case(UNet(), 16)


class Tagger(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 12, padding_idx=0)
        self.rnn = cell(12, 16, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(32, 10)

    def forward(self, input_ids):
        return self.head(self.rnn(self.embed(input_ids))[0])


def recurrent_case(cell):
    return Case(
        Tagger(cell),
        {"input_ids": tokens()},
        axes={"input_ids": {0: "batch", 1: "seq"}},
        dynamo_axes={"input_ids": {0: "batch"}},
    )


def lstm():
    return recurrent_case(nn.LSTM)


def gru():
    return recurrent_case(nn.GRU)


MODELS = {
    build.__name__: build
    for build in (
        gpt2,
        llama,
        bert,
        t5,
        vit,
        whisper,
        wav2vec2,
        resnet,
        mobilenetv3,
        convnext,
        unet,
        lstm,
        gru,
    )
}


def build_case(name, jitter=False):
    """With jitter, no two tensors are equal, as in a model that has already been trained."""
    torch.manual_seed(SEED)
    case = MODELS[name]()
    if jitter:
        with torch.no_grad():
            statistics = [b for n, b in case.module.named_buffers() if ".running_" in n]
            for tensor in [*case.module.parameters(), *statistics]:
                tensor.add_(0.02 * torch.randn_like(tensor))
    return case


def export(case, recipe, path):
    case.module.train(recipe.train_mode)
    flags = {"input_names": list(case.inputs), "output_names": ["logits"], "verbose": False}
    if recipe.dynamo:
        shapes = tuple((case.dynamo_axes or case.axes)[name] for name in case.inputs)
        # Logits.forward takes *args, which torch.export sees as one tuple argument.
        flags["dynamic_shapes"] = (shapes,) if isinstance(case.module, Logits) else shapes
        flags["external_data"] = False
    else:
        flags["dynamic_axes"] = case.axes
    flags.update(recipe.flags)
    torch.manual_seed(SEED)
    torch.onnx.export(case.module, tuple(case.inputs.values()), path, dynamo=recipe.dynamo, **flags)


def exported(name, recipe, jitter):
    """The file's path. Exporting is slow, so files are kept for as long as they would be equal."""
    packages = [version(each) for each in ("onnxscript", "torch", "torchvision", "transformers")]
    key = hashlib.sha256(Path(__file__).read_bytes() + str(packages).encode()).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    path = cache / f"taut/zoo-{key}/{name}.{recipe}.{'jitter' if jitter else 'fresh'}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        export(build_case(name, jitter), RECIPES[recipe], partial)
        partial.replace(path)
    return path
