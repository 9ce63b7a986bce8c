"""Every error that opdock raises. The names are onnxruntime's, under one base class."""


class OpdockError(Exception):
    """The base of all of opdock's errors."""


class Fail(OpdockError):
    """A run could not finish: it was cancelled, or memory ran out."""


class InvalidArgument(OpdockError, ValueError):
    """A feed, a name or an option is wrong."""


class NoSuchFile(OpdockError, FileNotFoundError):
    """The model or its external data does not exist."""


class InvalidProtobuf(OpdockError):
    """The file is not an ONNX model."""


class InvalidGraph(OpdockError):
    """The model breaks a rule of the ONNX standard, or one of opdock's limits."""


class NotImplemented(OpdockError):
    """No provider can run some nodes of the model."""


class RuntimeException(OpdockError):
    """A kernel failed for a reason other than its inputs."""


class EPFail(OpdockError):
    """A provider failed."""


class ProviderUnavailable(EPFail):
    """A provider is installed but cannot work here. The message says what is missing."""


class PluginError(OpdockError):
    """A plugin's declarations are wrong or conflict with another's."""
