"""opweld's exceptions. A wrong argument at a call raises TypeError or ValueError instead."""


class Error(RuntimeError):
    """Base of opweld's own errors."""


class SignatureError(Error):
    """An op's definition is malformed, or its kernel does not fit it."""


class CompileError(Error):
    """A compiler rejected the source."""


class ToolchainError(Error):
    """A compiler, a driver or the cache folder is missing or unusable."""


class KernelError(Error):
    """A kernel could not be launched or failed, or checked mode found a fault in it."""


class KernelIndexError(KernelError, IndexError):
    """C++ threw std::out_of_range."""


for _error in (Error, *Error.__subclasses__()):
    _error.__module__ = "opweld"  # tracebacks and pickles use the public name
