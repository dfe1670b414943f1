"""Every error that voxfleet explains to a person.

VoxfleetError
├── SetupError            a process cannot start; the command prints one line
├── ModelLostError        a worker's model hung or broke; it exits, and its leases lapse
├── InvalidRequestError   400
│   └── UnknownModelError 404
├── UnavailableError      503; worth retrying
├── TaskFailedError       500; the same input would fail again
└── TensorMissingError    Redis lost a tensor; its owner recomputes it
"""


class VoxfleetError(Exception):
    status = 500
    code: str | None = None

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


class UnknownModelError(InvalidRequestError):
    status = 404
    code = "model_not_found"


class UnavailableError(VoxfleetError):
    status = 503
    code = "service_unavailable"


class TaskFailedError(VoxfleetError):
    code = "task_failed"


class TensorMissingError(VoxfleetError):
    code = "tensor_missing"
