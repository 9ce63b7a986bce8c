"""Every error that opdock raises. The names are onnxruntime's, under one base class."""

from opdock import _escaping


class OpdockError(Exception):
    """The base of all of opdock's errors.

    Each argument is one line of the message. A line may hold a model's names, so whatever in it would act on a terminal
    is shown as an escape, and that includes a line break.
    """

    def __str__(self) -> str:
        return "\n".join(map(_escaping.printable, self.args))


class Fail(OpdockError):
    """Work could not finish: it was cancelled, memory ran out, or a file could not be written."""


class StaleModel(Fail):
    """A file that a session still needs was overwritten."""


class ModelLoadCanceled(OpdockError):
    """Loading was cancelled through `SessionOptions.set_load_cancellation_flag`."""


class InvalidArgument(OpdockError, ValueError):
    """A feed, a name or an option is wrong."""


class NoSuchFile(OpdockError, FileNotFoundError):
    """The model or its external data is not a file that can be read."""


class InvalidProtobuf(OpdockError):
    """The file is not an ONNX model."""


class InvalidGraph(OpdockError):
    """The model breaks a rule of the ONNX standard, or one of opdock's limits."""


class NotImplemented(OpdockError):
    """No provider can run some nodes of the model."""


class RuntimeException(OpdockError, RuntimeError):
    """A kernel failed for a reason other than its inputs."""


class EPFail(OpdockError):
    """A provider failed."""


class ProviderUnavailable(EPFail):
    """A provider is installed but cannot work here. The message says what is missing."""


class PluginError(OpdockError):
    """A plugin's declarations are wrong or conflict with another's."""


# Programs written for onnxruntime may name the rest, which opdock never raises.


class DeviceReset(OpdockError): ...


class EngineError(OpdockError): ...


class ModelLoaded(OpdockError): ...


class ModelRequiresCompilation(OpdockError): ...


class NoModel(OpdockError): ...


class NotFound(OpdockError): ...
