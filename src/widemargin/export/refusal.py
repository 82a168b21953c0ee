"""The error for a model that another format cannot hold."""


class ExportError(ValueError):
    """The other format would not give the model's answers. The message names the part at fault."""
