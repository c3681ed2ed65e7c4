"""The failures that are the machine's and not the program's."""


class BackendUnavailableError(RuntimeError):
    """A back end cannot run here. The message says how to get what is missing."""


class CompilerError(RuntimeError):
    """The C or CUDA compiler rejected generated source, or could not be run."""
