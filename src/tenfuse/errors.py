"""The errors that users see. Each message gives the cause and, where there is one, the remedy."""


class Error(Exception):
    """Base of everything that tenfuse raises for a mistake that a user can mend."""


class ModelError(Error):
    """The model is missing, damaged or contradicts itself."""


class UnsupportedError(Error):
    """The model is valid, but needs something that tenfuse cannot compile."""


class InputError(Error):
    """An input or an option does not suit the model."""


class ResourceError(Error):
    """The machine lacks something: a C compiler, memory, a device, room on disk."""
