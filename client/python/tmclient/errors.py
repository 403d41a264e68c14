"""What can go wrong. Each exception carries the daemon's own message."""


class Error(Exception):
    """The base of this package's exceptions."""


class BadInputError(Error, ValueError):
    """An option or the data was refused, before any training."""


class JobError(Error, RuntimeError):
    """The job failed, or the daemon could not do its part."""


class CancelledError(JobError):
    """The job was cancelled."""


class NoDaemonError(Error, ConnectionError):
    """No daemon answers, or none could be started."""


class RefusedError(Error):
    """The daemon said no: another user's job, a quota, or a service that is draining."""


class NotFoundError(Error, LookupError):
    """There is no such job or handle."""


class DataWarning(UserWarning):
    """The data was accepted, but perhaps not read as it was meant."""
