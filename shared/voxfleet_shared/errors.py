"""Every error that voxfleet reports to a user or an operator.

VoxfleetError
├── SetupError               a process cannot start; the command prints one line
├── ModelLostError           a worker's model hung or broke; it exits, and its leases lapse
├── InvalidRequestError      400
│   ├── TooLongError         more than the model's context holds
│   ├── TooLargeError        413
│   ├── UnauthorizedError    401
│   ├── ForbiddenError       403
│   ├── RequestTimeoutError  408
│   ├── RateLimitError       429; worth retrying
│   ├── OutboundError        a URL that the caller gave is refused, or cannot be reached
│   ├── ConflictError        409
│   ├── PreconditionError    412
│   └── NotFoundError        404
│       └── UnknownModelError
├── UnavailableError         503; worth retrying
├── UpstreamError            502; a remote model's server failed
│   ├── UpstreamTimeoutError    504
│   └── UpstreamRateLimitError  429
├── DiskFullError            507
│   └── QuotaError           a key has stored all that it may
├── DamagedJobError          500; what was stored cannot be read
├── TaskFailedError          500; the same input would fail again
├── StreamBrokenError        another worker took over a reply; its owner resumes it
└── TensorMissingError       Redis lost a tensor; its owner recomputes it
"""


class VoxfleetError(Exception):
    status = 500
    code: str | None = None
    retry_after_s: int | None = None
    """Set if the same request may then succeed."""

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code or self.code


class SetupError(VoxfleetError):
    pass


class ModelLostError(VoxfleetError):
    pass


class InvalidRequestError(VoxfleetError):
    status = 400
    code = "invalid_value"


class TooLongError(InvalidRequestError):
    code = "context_length_exceeded"


class TooLargeError(InvalidRequestError):
    status = 413
    code = "request_too_large"


class UnauthorizedError(InvalidRequestError):
    status = 401
    code = "invalid_api_key"


class ForbiddenError(InvalidRequestError):
    status = 403


class RequestTimeoutError(InvalidRequestError):
    status = 408
    code = "request_timeout"


class RateLimitError(InvalidRequestError):
    status = 429
    code = "rate_limit_exceeded"

    def __init__(self, message: str, limit: str, retry_after_s: int = 1) -> None:
        """`limit` is the setting that was reached."""
        super().__init__(f"{message} ({limit}).")
        self.limit = limit
        self.retry_after_s = retry_after_s


class OutboundError(InvalidRequestError):
    code = "url_unreachable"


class PreconditionError(InvalidRequestError):
    status = 412
    code = "precondition_failed"


class ConflictError(InvalidRequestError):
    status = 409


class NotFoundError(InvalidRequestError):
    status = 404


class UnknownModelError(NotFoundError):
    code = "model_not_found"


class UnavailableError(VoxfleetError):
    status = 503
    code = "service_unavailable"
    retry_after_s = 1


class UpstreamError(VoxfleetError):
    status = 502
    code = "upstream_error"

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        retry_after_s: int | None = 1,
    ) -> None:
        super().__init__(message, param=param, code=code)
        self.retry_after_s = retry_after_s


class UpstreamTimeoutError(UpstreamError):
    status = 504
    code = "upstream_timeout"


class UpstreamRateLimitError(UpstreamError):
    status = 429
    code = "upstream_rate_limit"


class DiskFullError(VoxfleetError):
    status = 507
    code = "insufficient_storage"


class QuotaError(DiskFullError):
    code = "storage_quota_exceeded"


class DamagedJobError(VoxfleetError):
    code = "job_damaged"


class TaskFailedError(VoxfleetError):
    code = "task_failed"


class StreamBrokenError(VoxfleetError):
    pass


class TensorMissingError(VoxfleetError):
    code = "tensor_missing"
