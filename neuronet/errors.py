"""The exceptions that the library raises for causes that the user can fix."""


class NeuroNetError(ValueError):
    """Invalid input or environment. Commands print the message on one line and exit with status 2."""


class OutputError(NeuroNetError, OSError):
    """An output file cannot be written. The message names its path."""


class DeviceError(NeuroNetError):
    """An OpenCL call failed, for example because the device ran out of memory or the driver reset it."""
