"""Why a session rejects a command. A rejected command changes nothing.

Each adapter gives these its own protocol's codes.
"""

from voxfleet_shared.errors import InvalidRequestError


class CommandError(InvalidRequestError):
    pass


class BufferEmptyError(CommandError):
    """There is no audio to commit."""


class BufferFullError(CommandError):
    """The turn is at its limit, and only the client may end it."""


class ItemNotFoundError(CommandError):
    """The item that the command acts on, or refers to, is not in the history."""


class PreviousItemNotFoundError(CommandError):
    """The item to insert after is not in the history."""


class DuplicateItemError(CommandError):
    """The history already has an item with that id."""


class UnknownFunctionCallError(CommandError):
    """A function's output answers no call in the history."""


class ItemsTooLargeError(CommandError):
    """One command's items are more than a history holds."""


class NotTruncatableError(CommandError):
    """The item is not an assistant's message."""


class PartNotFoundError(CommandError):
    """The message has no part at that index."""


class ResponseActiveError(CommandError):
    """Another response is writing to the history."""


class NoActiveResponseError(CommandError):
    """There is no such response to cancel."""


class TooManyResponsesError(CommandError):
    """Too many responses are running or queued."""
