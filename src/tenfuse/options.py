"""The choices that a user makes for one compile."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from tenfuse.errors import InputError

FUSION_POLICIES = ("none", "greedy", "search", "exact", "measure")
MEMORY_MODES = ("none", "color", "pack")


@dataclass(frozen=True)
class Dim:
    """A free dimension. Decisions are made at `typical`; a call above `max` is refused."""

    name: str
    _: KW_ONLY
    max: int | None = None
    typical: int | None = None

    def __post_init__(self) -> None:
        require_positive(f"max of the dimension {self.name!r}", self.max)
        require_positive(f"typical of the dimension {self.name!r}", self.typical)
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

    def __post_init__(self) -> None:
        for name, choices in (("fusion", FUSION_POLICIES), ("memory", MEMORY_MODES)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        for name in ("threads", "max_ops"):
            require_positive(name, getattr(self, name))
        for name in ("scratch_limit", "workspace_limit"):
            if getattr(self, name) != 0:
                require_positive(name, getattr(self, name))


def require_positive(what: str, value: object) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int) or value < 1):
        raise InputError(f"{what} must be a positive whole number, not {value!r}")
