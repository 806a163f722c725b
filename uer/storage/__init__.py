"""Writes and opens files: atomically, and without running code."""

from uer.storage.atomic import lock_within, nearest_folder, replacing
from uer.storage.formats import FORMAT, load, save
from uer.storage.torch_files import Damaged, is_intact, load_restricted
