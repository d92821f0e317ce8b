"""The errors that users see. Each message gives the cause and, where there is one, the remedy."""

from typing import Any


class Error(Exception):
    """Base of everything that tenfuse raises for a mistake that a user can mend."""

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A private kind, which may take other arguments, travels as its public base."""
        public = next(x for x in type(self).__mro__ if not x.__module__.startswith("tenfuse."))
        return super().__reduce__() if public is type(self) else (public, self.args)


class ModelError(Error):
    """The model is missing, damaged or contradicts itself."""


class UnsupportedError(Error):
    """The model is valid, but needs something that tenfuse cannot compile."""


class InputError(Error):
    """An input or an option does not suit the model."""


class ResourceError(Error):
    """The machine lacks something: a C compiler, memory, a device, room on disk."""


# Tracebacks and pickles name them as users do.
for _kind in (Error, *Error.__subclasses__()):
    _kind.__module__ = "tenfuse"
