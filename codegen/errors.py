"""The failures that are the machine's and not the program's."""


class BackendUnavailableError(RuntimeError):
    """A back end cannot run here. The message says how to get what is missing."""


class CompilerError(RuntimeError):
    """The C or CUDA compiler rejected generated source, or could not be run."""


def out_of_memory(nbytes: int, reason: str) -> MemoryError:
    return MemoryError(
        f"The call needs {nbytes / 1e9:,.2f} GB ({nbytes} bytes) beside its arguments, but "
        f"{reason}.\n`explain` shows what is stored. Use smaller arrays, float32 or `donate=`."
    )
