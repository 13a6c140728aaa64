"""Transcribes five clips with wav2vec 2.0 running in Taut, and fine-tunes it on them.

The model is facebook/wav2vec2-base-960h by Baevski, Zhou, Mohamed and Auli (arXiv:2006.11477),
under the Apache 2.0 licence. The clips are from LibriVox's public-domain reading of Sense and
Sensibility, and Debian ships them as pocketsphinx-testdata. `make speech` installs that and runs
this script. PyTorch only exports the model.
"""

import re
import sys
import wave
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import taut

MODEL = "facebook/wav2vec2-base-960h"
CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")
EPOCHS = 4

Audio = NDArray[np.float32]


def read_audio(path: Path) -> Audio:
    """A batch of one, with the mean of 0 and the variance of 1 that the model expects."""
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32)
    return np.expand_dims((samples - samples.mean()) / samples.std(), 0)


def read_clips() -> list[tuple[Audio, str]]:
    lines = re.findall(r"<s> (.*) </s> \((.*)\)", (CLIPS / "transcription").read_text())
    return [(read_audio(CLIPS / f"{name}.wav"), text.upper()) for text, name in lines]


def word_errors(heard: list[str], said: list[str]) -> int:
    """The fewest words to insert, delete or replace."""
    row = list(range(len(said) + 1))
    for word in heard:
        above, row = row, [row[0] + 1]
        for i, wanted in enumerate(said):
            row.append(min(row[i] + 1, above[i + 1] + 1, above[i] + (word != wanted)))
    return row[-1]


def main() -> None:
    clips = read_clips()
    vocabulary = taut.ctc.Vocabulary(hf_hub_download(MODEL, "vocab.json"))
    module = transformers.Wav2Vec2ForCTC.from_pretrained(MODEL)
    module.wav2vec2.feature_extractor.requires_grad_(False)
    model = taut.from_torch(
        module, torch.from_numpy(clips[0][0]), input_names=["audio"], dynamic_axes={"audio": [1]}
    )
    loss = taut.CTC(
        "logits", input_lengths=None, target_lengths=None, from_logits=True, batch_major=True
    )
    trainer = taut.Trainer(model, loss, taut.AdamW(lr=2e-5), fetch=["logits"])
    batches = [{"audio": x, "targets": np.array([vocabulary.encode(text)])} for x, text in clips]

    def transcribe() -> float:
        errors, losses = 0, []
        for batch, (_, said) in zip(batches, clips, strict=True):
            result = trainer.evaluate(batch)
            (best,) = taut.ctc.beam_search(result["logits"][0], from_logits=True)
            heard = vocabulary.decode(best.labels)
            print(f"  {heard}")
            errors += word_errors(heard.split(), said.split())
            losses.append(result["loss"])
        words = sum(len(said.split()) for _, said in clips)
        mean = float(np.mean(losses))
        print(f"word error rate {errors / words:.1%} ({errors} of {words}), loss {mean:.4f}")
        return mean

    before = transcribe()
    for epoch in range(1, EPOCHS + 1):
        print(f"epoch {epoch}: loss {np.mean([trainer.step(b)['loss'] for b in batches]):.4f}")
    if transcribe() >= before:
        sys.exit("error: the loss did not fall")


if __name__ == "__main__":
    main()
