"""Writes and opens files: atomically, without running code, and never over another's."""

from uer.storage.atomic import is_stream, lock_within, nearest_folder, replacing
from uer.storage.formats import FORMAT, kind_of, load, save
from uer.storage.ownership import (
    covers,
    is_own_output,
    require_apart,
    require_replaceable,
    writing_output,
)
from uer.storage.torch_files import Damaged, is_torch_zip, load_restricted, verify
