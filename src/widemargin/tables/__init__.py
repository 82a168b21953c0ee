"""Tables as people save them, and their preparation for an SVM."""

from widemargin.tables.encoder import TableEncoder
from widemargin.tables.examples import read_examples
from widemargin.tables.model import TableModel
from widemargin.tables.table import read_table

__all__ = ["TableEncoder", "TableModel", "read_examples", "read_table"]
