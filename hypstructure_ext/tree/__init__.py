"""Label hierarchies: `LabelTree`, its device tables, a reader per file format, and the built-in trees."""

from .label_tree import LabelTree, tree_of
from .tables import TreeTables

__all__ = ["LabelTree", "TreeTables", "tree_of"]
