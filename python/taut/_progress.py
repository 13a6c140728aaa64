"""The progress bars of Trainer.fit."""

from typing import NoReturn

from tqdm import tqdm

from . import _native


class EpochBars:
    """One bar for each epoch, which ends by showing that epoch's results."""

    def __init__(self, epochs: int, visible: bool) -> None:
        self._epochs = epochs
        self._visible = visible
        self._bar: tqdm[NoReturn] | None = None

    def show_step(self, progress: _native.Progress) -> None:
        if not self._visible:
            return
        if self._bar is None:
            title = f"epoch {progress.epoch}/{self._epochs}"
            self._bar = tqdm(
                desc=title,
                total=progress.steps_per_epoch or None,
                initial=progress.step - 1,
                unit="step",
            )
        self._bar.set_postfix_str(f"loss {progress.loss:.4f}", refresh=False)
        self._bar.update()

    def show_epoch(self, report: _native.EpochReport) -> None:
        if self._bar is None:
            return
        results = f"loss {report.loss:.4f}"
        if report.validation_loss is not None:
            results += f", validation loss {report.validation_loss:.4f}"
        if report.validation_accuracy is not None:
            results += f", accuracy {report.validation_accuracy:.2%}"
        if report.skipped_steps:
            results += f", {report.skipped_steps} skipped"
        self._bar.set_postfix_str(results, refresh=False)
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
