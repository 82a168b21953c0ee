"""The error for a model that another format cannot hold."""


class ExportError(ValueError):
    """The other format would not give the model's answers. The message names the part at fault.

    Examples
    --------
    >>> from widemargin import SVC, ExportError, to_sklearn
    >>> try:
    ...     to_sklearn(SVC(kernel="laplacian").fit([[0], [1]], [0, 1]))
    ... except ExportError as error:
    ...     print("laplacian" in str(error))
    True
    """
