"""Every error that opdock raises. The names are onnxruntime's, under one base class."""


class OpdockError(Exception):
    """The base of all of opdock's errors."""


class Fail(OpdockError):
    """A run could not finish: it was cancelled, or memory ran out."""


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
