"""Watches the calls that a module makes to PyTorch, for what no trace can hold."""

import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ._errors import UnsupportedError
from ._torch_module import Context, tensors_in

DRAWS = {
    *("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "randperm"),
    *("bernoulli", "multinomial", "normal"),
    *("bernoulli_", "exponential_", "normal_", "random_", "uniform_"),
}
# ONNX has no op for these.
UNTRACEABLE_DRAWS = {"binomial", "poisson", "_sample_dirichlet", "_standard_gamma"}
# These hand a tensor's values to Python.
READS = {
    *("__array__", "__bool__", "__contains__", "__float__", "__index__", "__int__"),
    *("allclose", "equal", "is_nonzero", "item", "numpy", "tolist"),
}
# These look only at a tensor's size or type. TorchScript's tracer makes tensors of sizes too.
MEASURES = {
    *("shape", "size", "numel", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"),
    *("empty_like", "full_like", "ones_like", "zeros_like"),
}
OPERATORS = ("add", "and", "floordiv", "mod", "mul", "or", "pow", "sub", "truediv", "xor")
WRITES = {"__setitem__", "data=", *(f"__i{name}__" for name in OPERATORS)}

HOW_TO_SCALE = "g * x + (y - g * x).detach() has the value y, and gives x the gradient times g"


class Refusal(UnsupportedError):
    """The module cannot be converted, and trying another exporter would not help."""


class ParameterChange(Refusal):
    """A run was about to write to a parameter."""

    # The innermost module that was running.
    module: torch.nn.Module


def name_of(func: Any) -> str:
    """Returns a name such as "add_". An attribute gives "data", or "data=" when it is set."""
    name: str = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(func.__self__, "__name__", "") + ("=" if name == "__set__" else "")
    return name


class Interceptor(TorchFunctionMode):
    """While it is active, each call to PyTorch goes through `call`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The branches of torch.cond and the like are compiled, and `call` would be with them.
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        return self.call(name_of(func), func, args, kwargs or {})

    def call(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError


def written_by(name: str, args: Any, kwargs: Any) -> list[torch.Tensor]:
    is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    writes_first = args and (is_in_place or name in WRITES or kwargs.get("inplace"))
    return list(tensors_in([args[0] if writes_first else None, kwargs.get("out")]).values())


def callers() -> list[traceback.FrameSummary]:
    """Returns the stack from the innermost frame on, without frames that only forward a call."""
    frames = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    ours = Path(__file__).parent
    return [
        frame
        for frame in frames
        if Path(frame.filename).parent != ours
        and Path(frame.filename).name not in ("overrides.py", "_tensor.py")
    ]


def is_in_torch(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(Path(torch.__file__).parent)


def place() -> str:
    """The line of the module's own code that is running."""
    frame = next(frame for frame in callers() if not is_in_torch(frame))
    return f"{frame.name} ({Path(frame.filename).name}:{frame.lineno})"


class Escapes(Interceptor):
    """Reports draws that no trace can hold, and when Python reads values from the data."""

    def __init__(
        self,
        data: Iterable[torch.Tensor],
        on_draw: Callable[[], object] = lambda: None,
        on_data: Callable[[], object] = lambda: None,
    ) -> None:
        self.on_draw, self.on_data = on_draw, on_data
        # For each tensor that comes from data or from a draw, whether it comes from data.
        self.is_data: Any = WeakIdKeyDictionary()
        for x in data:
            self.is_data[x] = True

    def call(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        operands = list(tensors_in([args, kwargs]).values())
        if name in ("to", "type_as", "expand_as", "view_as"):
            del operands[1:]
        sources = [self.is_data[x] for x in operands if x in self.is_data]
        if name in UNTRACEABLE_DRAWS:
            self.on_draw()
        elif name in READS and sources:
            # PyTorch's own layers read values only to check their arguments.
            if not is_in_torch(callers()[0]):
                (self.on_data if any(sources) else self.on_draw)()
        elif name in DRAWS or (sources and name not in MEASURES):
            for y in (*tensors_in(result).values(), *written_by(name, args, kwargs)):
                self.is_data[y] = name not in DRAWS and any(sources)
        return result


def require_harmless(hook: Callable[[torch.Tensor], Any], x: torch.Tensor, where: str) -> None:
    """A hook that only looks at its gradient changes no result by being left out."""
    with torch.random.fork_rng(devices=[]):
        gradient = 1e3 * torch.randn_like(x)
    given = gradient.clone()
    result = hook(given)
    if not torch.equal(given if result is None else result, gradient):
        raise Refusal(
            f"a hook changes the gradient {where}, but an export holds no hooks\n"
            f"  hint: remove it, and clip with the optimizer or scale in forward: {HOW_TO_SCALE}."
        )


def require_no_hooks(module: torch.nn.Module) -> None:
    for name, parameter in module.named_parameters():
        for hook in (parameter._backward_hooks or {}).values():
            require_harmless(hook, parameter, f'of "{name}"')
    hooked = [name for name, x in module.named_parameters() if x._post_accumulate_grad_hooks]
    hooked += [
        name or type(each).__name__
        for name, each in module.named_modules()
        if each._backward_hooks or each._backward_pre_hooks
    ]
    if hooked:
        raise Refusal(
            f'"{hooked[0]}" has a backward hook, but an export holds no hooks\n'
            f"  hint: remove it. To scale a gradient in forward, {HOW_TO_SCALE}."
        )


def storage_of(x: torch.Tensor) -> int | None:
    has_one = x.layout == torch.strided and x.numel() > 0
    return x.untyped_storage().data_ptr() if has_one else None


class SideEffects(Interceptor):
    """Refuses what changes weights or gradients behind autograd's back, before it happens."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.parameters = {storage_of(x): name for name, x in module.named_parameters()}
        self.parameters.pop(None, None)
        # The detached tensors are kept alive, so that no other tensor gets their memory.
        self.detached: dict[int | None, torch.Tensor] = {}
        # The ids of the buffers that Taut's BatchNormalization updates.
        self.statistics: set[int] = set()

    def call(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        for x in written_by(name, args, kwargs):
            self.check_write(x, name)
        if name in ("detach", "data") and args[0].grad_fn and storage_of(args[0]):
            self.detached[storage_of(args[0])] = args[0]
        elif name == "register_hook":
            require_harmless(args[1], args[0], f"in {place()}")
        elif name == "batch_norm":
            self.statistics.update(map(id, tensors_in([args, kwargs]).values()))
        elif name in ("embedding", "embedding_bag"):
            self.check_embedding(name, args[1], kwargs)
        return func(*args, **kwargs)

    def check_write(self, x: torch.Tensor, name: str) -> None:
        if parameter := self.parameters.get(storage_of(x)):
            raise ParameterChange(
                f'{place()} changes the parameter "{parameter}" as the module runs, which an '
                "export cannot do\n  hint: compute the changed value without storing it, as "
                "torch.nn.utils.parametrize does, or keep it in a buffer. A library may have a "
                "setting against it, such as RWKV's rescale_every=0. If only the first run after "
                "eval() does it, call eval(), run the module once, and convert it in that mode."
            )
        is_hidden = not torch.is_grad_enabled() or name == "data="
        if (x.grad_fn and is_hidden) or (not x.requires_grad and storage_of(x) in self.detached):
            raise Refusal(
                f"{place()} changes a tensor in place where autograd does not see it, which an "
                "export cannot do\n  hint: make a new tensor; x + (y - x).detach() has the value "
                "y and the gradient of x."
            )

    def check_embedding(self, name: str, weight: torch.Tensor, options: Any) -> None:
        table = self.parameters.get(storage_of(weight), name)
        if options.get("max_norm") is not None:
            raise Refusal(
                f'max_norm changes the rows of "{table}" as the module runs, which an export '
                "cannot do\n  hint: set max_norm=None, and shorten the rows in forward: "
                "y * (limit / y.norm(dim=-1, keepdim=True)).clamp(max=1)."
            )
        if name == "embedding_bag" and options.get("scale_grad_by_freq"):
            raise Refusal(
                f'an export loses scale_grad_by_freq of the EmbeddingBag "{table}"\n'
                "  hint: use an Embedding, which keeps it, and reduce its result."
            )


class ParameterWrites(Interceptor):
    """Notes whether a parameter is written to, even with the values that it had."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.storages = {storage_of(x) for x in module.parameters() if not is_lazy(x)} - {None}
        self.happened = False

    def call(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        self.happened |= any(storage_of(x) in self.storages for x in written_by(name, args, kwargs))
        return func(*args, **kwargs)


@contextmanager
def in_evaluation(
    module: torch.nn.Module, exempt: Collection[torch.nn.Module] = ()
) -> Iterator[Context]:
    """Puts the module in evaluation mode, and restores the mode of each part afterwards.

    It gives a context that enters evaluation anew. Some modules, such as LeViT, then compute a
    table from their parameters and keep it, and a trace must see that happen. The `exempt`
    parts find themselves in training mode, though the parts inside of them do not.
    """
    modes = [(each, each.training) for each in module.modules()]

    def restore() -> None:
        for each, is_training in modes:
            if each.training != is_training:
                each.train(is_training)

    def tell_exempt(is_training: bool) -> None:
        for each in exempt:
            each.training = is_training

    def anew() -> AbstractContextManager[None]:
        tell_exempt(False)
        module.train()
        module.eval()
        tell_exempt(True)
        return nullcontext()

    writes = ParameterWrites(module)
    try:
        with writes:
            module.eval()
        if writes.happened:
            # Some adapters merge into their weights in eval(), but both modes must share weights.
            restore()
            for each, _ in modes:
                each.training = False
        tell_exempt(True)
        was_training = any(is_training for _, is_training in modes)
        yield anew if was_training and not writes.happened else nullcontext
    finally:
        tell_exempt(False)
        restore()
