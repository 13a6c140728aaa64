"""Writes what language_model.py decodes to a folder: an ARPA file, and wav2vec 2.0's scores.

The 4-gram model is estimated from four of Jane Austen's novels, which Debian ships as
r-cran-janeaustenr. None of the speech is from those. The recordings are Debian's
pocketsphinx-testdata: LibriVox's reading of Sense and Sensibility, and names of playing cards.
Since they hold only 92 words, Flite speaks further sentences, from a novel and from Debian's
fortunes. The cards and those sayings show how a model does on text that is unlike its own. The
tuning sets share neither texts nor voices with the others. Files that the folder has are kept.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import wave
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from kneser_ney import write_model

MODEL = "facebook/wav2vec2-base-960h"
RECORDINGS = Path("/usr/share/pocketsphinx/test/data")
FORTUNES = Path("/usr/share/games/fortunes")
KNOWN_NOVELS = ["emma", "mansfieldpark", "northangerabbey", "prideprejudice"]

Audio = NDArray[np.float32]
Clips = Iterator[tuple[Audio, str]]


def novel(name: str) -> str:
    script = f"writeLines(janeaustenr::{name})"
    return subprocess.check_output(["Rscript", "-e", script], text=True, errors="replace")


def fortunes(topic: str) -> str:
    """Returns the sayings without the lines that name their authors."""
    text = (FORTUNES / topic).read_text(errors="replace")
    return re.sub(r"^(%|\s+--.*)$", "", text, flags=re.MULTILINE)


def sentences_of(text: str) -> list[list[str]]:
    """They are spelled as in the acoustic model's training data."""
    text = text.upper()
    text = re.sub(r"\bMRS\b\.?", "MISSUS", re.sub(r"\bMR\b\.?", "MISTER", text))
    sentences = (re.findall(r"[A-Z]+(?:'[A-Z]+)?", x) for x in re.split(r"[.!?;]|\n\n", text))
    return [words for words in sentences if words]


def read_audio(path: Path) -> Audio:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32)


def recorded(transcription: str) -> Clips:
    path = RECORDINGS / transcription
    for text, name in re.findall(r"<s> (.*?) +</s> \((.*)\)", path.read_text()):
        yield read_audio(path.with_name(f"{name}.wav")), text.upper()


def synthesized(source: str, voices: list[str], count: int) -> Clips:
    sentences = [" ".join(words) for words in sentences_of(source) if 6 <= len(words) <= 18]
    chosen = np.random.default_rng(0).choice(sentences, count, replace=False)
    clips = []
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        for n, text in enumerate(chosen):
            voice = voices[n % len(voices)]
            subprocess.run(
                ["flite", "-voice", voice, "-t", text.lower(), "-o", file.name], check=True
            )
            clips.append((read_audio(Path(file.name)), text))
    return with_noise(iter(clips), [30, 20, 15])


def with_noise(clips: Clips, decibels: list[int], copies: int = 1) -> Clips:
    """Adds white noise. The clips take these ratios of signal to noise in turn."""
    rng = np.random.default_rng(0)
    for n, (audio, text) in enumerate(list(clips) * copies):
        deviation = float(audio.std()) * 10 ** (-decibels[n % len(decibels)] / 20)
        yield audio + deviation * rng.standard_normal(len(audio), np.float32), text


SETS: dict[str, Callable[[], Clips]] = {
    "tuning-novel": lambda: synthesized(novel("persuasion"), ["slt", "rms"], 120),
    "tuning-sayings": lambda: synthesized(fortunes("science"), ["slt", "rms"], 120),
    "librivox": lambda: recorded("librivox/transcription"),
    "librivox-10dB": lambda: with_noise(recorded("librivox/transcription"), [10], copies=4),
    "librivox-5dB": lambda: with_noise(recorded("librivox/transcription"), [5], copies=4),
    "cards-10dB": lambda: with_noise(recorded("cards/cards.transcription"), [10], copies=4),
    "flite-novel": lambda: synthesized(novel("sensesensibility"), ["awb", "kal16"], 60),
    "flite-sayings": lambda: synthesized(fortunes("work"), ["awb", "kal16"], 60),
}


def write_scores(path: Path, module: torch.nn.Module, clips: Clips) -> None:
    """The clips' log-probabilities lie end to end."""
    scores, texts = [], []
    for audio, text in clips:
        with torch.inference_mode():
            logits = module(torch.from_numpy((audio - audio.mean()) / audio.std())[None]).logits
        scores.append(logits[0].log_softmax(1).numpy())
        texts.append(text)
    np.savez(path, scores=np.concatenate(scores), lengths=[len(x) for x in scores], texts=texts)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(MODEL, "vocab.json"), folder / "vocab.json")
    if not (folder / "lm.arpa").exists():
        sentences = [words for name in KNOWN_NOVELS for words in sentences_of(novel(name))]
        write_model(folder / "lm.arpa", sentences, order=4)
    module = transformers.Wav2Vec2ForCTC.from_pretrained(MODEL)
    for name, clips in SETS.items():
        if not (folder / f"{name}.npz").exists():
            write_scores(folder / f"{name}.npz", module, clips())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
