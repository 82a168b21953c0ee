"""Tables as people save them, and their preparation for an SVM."""

from widemargin.tables.preparing.encoder import TableEncoder
from widemargin.tables.preparing.table_model import TableModel
from widemargin.tables.reading.table import read_table
from widemargin.tables.training.data import read_examples

__all__ = ["TableEncoder", "TableModel", "read_examples", "read_table"]
