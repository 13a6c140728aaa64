"""Which tensors a run returns, and from which of its micro-batches."""

from collections.abc import Iterable, Mapping
from enum import Enum

from .._arguments import integer, text, texts, wrong_type
from .._errors import InputError
from ._hardware import ExchangeStrategy, TileSet

AnchorReturnTypeId = Enum("AnchorReturnTypeId", "Final EveryN All Sum")


class AnchorReturnType:
    """ "All", "Final", "Sum", or "EveryN" with its period. The case does not matter."""

    def __init__(
        self,
        artString: str = "All",
        returnPeriod: int | TileSet | None = None,
        tileSet: TileSet | ExchangeStrategy | None = None,
        exchangeStrategy: ExchangeStrategy | None = None,
    ) -> None:
        kinds = {kind.name.lower(): kind for kind in AnchorReturnTypeId}
        if text("an anchor's return type", artString).lower() not in kinds:
            raise InputError(f"an anchor returns All, Final, EveryN or Sum, not {artString!r}")
        self._id = kinds[artString.lower()]
        has_period = not (returnPeriod is None or isinstance(returnPeriod, TileSet))
        if has_period != (self._id == AnchorReturnTypeId.EveryN):
            raise InputError("EveryN needs a return period, and the other types take none")
        self._period = integer("returnPeriod", returnPeriod, minimum=1) if has_period else 1

    def id(self) -> AnchorReturnTypeId:
        return self._id

    def rp(self) -> int:
        """The period in batches; 1 unless the type is EveryN."""
        return self._period


class DataFlow:
    """One run makes `batchesPerStep` batches. The anchors are a dict by id, or a list of ids."""

    def __init__(
        self,
        batchesPerStep: int,
        anchorTensors: Mapping[str, AnchorReturnType] | Iterable[str] = (),
        anchorReturnType: AnchorReturnType | None = None,
    ) -> None:
        self._batches = integer("batchesPerStep", batchesPerStep, minimum=1)
        names = texts("the anchors", anchorTensors)
        self._anchors = (
            dict(anchorTensors)
            if isinstance(anchorTensors, Mapping)
            else dict.fromkeys(names, anchorReturnType or AnchorReturnType())
        )
        for name, art in self._anchors.items():
            if not isinstance(art, AnchorReturnType):
                raise wrong_type(f'the type of the anchor "{name}"', "an AnchorReturnType", art)
            if self._batches % art.rp():
                raise InputError(
                    f'the period of the anchor "{name}", {art.rp()}, does not divide '
                    f"batchesPerStep, {self._batches}"
                )

    def batchesPerStep(self) -> int:
        return self._batches

    def anchors(self) -> list[str]:
        return list(self._anchors)

    def nAnchors(self) -> int:
        return len(self._anchors)

    def isAnchored(self, tensorId: str) -> bool:
        return tensorId in self._anchors

    def art(self, tensorId: str) -> AnchorReturnType:
        if not self.isAnchored(tensorId):
            raise InputError(f'"{tensorId}" is not an anchor')
        return self._anchors[tensorId]


def leading_shape(
    art: AnchorReturnType, batches: int, accumulation: int, replicas: int
) -> list[int]:
    """The axes that an array for a run has before the tensor's own."""
    is_reduced = art.id() in (AnchorReturnTypeId.Final, AnchorReturnTypeId.Sum)
    factors = [replicas] if is_reduced else [batches // art.rp(), accumulation, replicas]
    return [factor for factor in factors if factor != 1]
