"""From a data frame or a file to a design matrix with named columns."""

from talweg.tables.encoding import Encoding
from talweg.tables.frames import from_frame, is_frame
from talweg.tables.table import Labels, Table, TableError

__all__ = ["Encoding", "Labels", "Table", "TableError", "from_frame", "is_frame"]
