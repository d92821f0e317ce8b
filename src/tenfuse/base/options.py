"""The choices that a user makes for one compile."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from numbers import Integral

from tenfuse.base.errors import InputError

FUSION_POLICIES = ("none", "greedy", "search", "exact", "measure")
PRECISIONS = ("float32", "bfloat16x3", "bfloat16")
MEMORY_MODES = ("none", "color", "pack")


@dataclass(frozen=True)
class Dim:
    """A free dimension. Decisions are made at `typical`; a call above `max` is refused."""

    name: str
    _: KW_ONLY
    max: int | None = None
    typical: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InputError(f"a Dim takes a name, not {self.name!r}. A plain number fixes a dim")
        for field in ("max", "typical"):
            _settle_number(self, field, 1, f"{field} of the dimension {self.name!r}")
        if self.max and self.typical and self.typical > self.max:
            raise InputError(f"typical of the dimension {self.name!r} is above its max")


@dataclass(frozen=True)
class Options:
    fusion: str = "search"
    memory: str = "pack"
    threads: int | None = None
    max_ops: int | None = None
    scratch_limit: int | None = None
    workspace_limit: int | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("fusion", FUSION_POLICIES), ("memory", MEMORY_MODES)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        if self.precision not in (None, *PRECISIONS):
            raise InputError(
                f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}"
            )
        for name in ("threads", "max_ops"):
            _settle_number(self, name, 1, name)
        for name in ("scratch_limit", "workspace_limit"):
            _settle_number(self, name, 0, name)


def _settle_number(owner: object, field: str, least: int, what: str) -> None:
    """One of NumPy's integers becomes Python's, which neither overflows nor prints otherwise."""
    if (value := getattr(owner, field)) is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} must be a positive whole number, not {value!r}")
    object.__setattr__(owner, field, int(value))


def loosest(*permissions: str | None) -> str | None:
    """Of some values of `precision`."""
    return max(permissions, key=(None, *PRECISIONS).index)


def checked_freeze(freeze: object) -> bool | None:
    """The option of `jit` and the torch backend, which says how weights are watched."""
    if freeze is None or isinstance(freeze, bool):
        return freeze
    raise InputError(f"freeze must be None, True or False, not {freeze!r}")
