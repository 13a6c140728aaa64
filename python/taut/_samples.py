"""Files of texts, chats and numbers, read as the arrays that a model takes."""

import json
import os
from typing import Literal, TypeGuard, cast, get_args

from . import _native
from ._arguments import Path, choice, file_path, integer, text, warn_caller
from ._data import Dataset
from ._losses import Loss
from ._model import ModelSource, native_model
from ._options import type_name
from ._tuning import LinearHead


class Samples:
    """The rows of a JSON lines, CSV or TSV file, with the loss and the head that suit them.

    A bad row is an `InputError` that names its line. The arrays lie in nameless files.

    Args:
        model: Texts need a folder with a tokenizer.
        use: Only "training" may bring classes that the model lacks. "prediction" reads no labels.
        text_column: By default the one that the model has recorded, or "text".
        label_column: By default the one that the model has recorded, or "label".
        max_length: Longer texts are cut to so many tokens. By default the model's limit.
    """

    def __init__(
        self,
        path: Path,
        model: ModelSource,
        *,
        use: Literal["training", "evaluation", "prediction"] = "training",
        text_column: str | None = None,
        label_column: str | None = None,
        max_length: int | None = None,
    ) -> None:
        options = _native.ReadOptions()
        options.use = choice("use", use, _native.Use)
        if text_column is not None:
            options.text_column = text("text_column", text_column)
        if label_column is not None:
            options.label_column = text("label_column", label_column)
        if max_length is not None:
            options.max_length = integer("max_length", max_length, minimum=1)
        options.on_warning = warn_caller
        self._native = _native.read_samples([file_path("path", path)], native_model(model), options)

    @property
    def data(self) -> Dataset:
        """The model's inputs, and the labels under the name that `loss` gives them."""
        return Dataset._wrap(self._native.data)

    @property
    def classes(self) -> list[str]:
        """The name of each class, in the order of the model's scores."""
        return self._native.format.classes

    @property
    def cut(self) -> int:
        """The number of texts that were too long."""
        return self._native.cut

    @property
    def loss(self) -> Loss:
        """The loss to open a `Trainer` with."""
        fields = json.loads(self._native.options_json())["loss"]
        if isinstance(fields, str):
            return fields
        name = fields.pop("type")
        kind = next(each for each in get_args(Loss) if type_name(each) == name)
        return cast(Loss, kind(**{key: value for key, value in fields.items() if value != []}))

    @property
    def head(self) -> LinearHead | None:
        """The head to open a `Trainer` with, if the model lacks the classes."""
        fields = json.loads(self._native.options_json())["head"]
        return LinearHead(**fields | {"mask": fields["mask"] or None}) if fields else None

    def __repr__(self) -> str:
        return f"<Samples {self.data.shapes}>"


def is_sample_file(data: object) -> TypeGuard[Path]:
    return isinstance(data, str | os.PathLike) and _native.is_sample_file(os.fsdecode(data))


def read_held_out(trainer: _native.Trainer, path: Path, training: object = None) -> Dataset:
    """Reads rows in the format of the `training` samples, or else in the one that is recorded."""
    options = _native.ReadOptions()
    options.use = _native.Use.evaluation
    if isinstance(training, _native.Samples):
        options.format = training.format
    return Dataset._wrap(trainer.read_samples([os.fsdecode(path)], options).data)
