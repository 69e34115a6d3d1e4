"""Compares the columns that a flow reads with those that a table has."""

from __future__ import annotations

from fanfold.base.errors import ItemError
from fanfold.connectors.files.opening import ByteInput
from fanfold.runtime.log import log

_SHOWN_COLUMNS = 30


def check_columns(source: ByteInput, names: list[str]) -> None:
    """A name that the flow reads and the table lacks is said once. If it looks misspelt and is needed, no row runs."""
    read = {path[0] for path in source.paths.read | source.paths.arrays if path}
    unread = {_folded(name): name for name in names if name not in read}
    for missing in sorted(read.difference(names)) if names else ():
        complaint = f"the flow reads the column `{missing}`, which the table does not have"
        meant = [name for folded, name in unread.items() if _is_slip(_folded(missing), folded)]
        if meant and (missing,) in source.paths.needed:
            raise ItemError(f"{complaint}; did you mean `{meant[0]}`?", kind="input")
        columns = ", ".join(f"`{name}`" for name in names[:_SHOWN_COLUMNS])
        log("warning", f"{source.name}: {complaint}; its columns are {columns}")


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _is_slip(written: str, name: str) -> bool:
    """`adress` is a slip for `address`, but `address2` is another column than `address1`."""
    from difflib import SequenceMatcher

    same_digits = list(filter(str.isdigit, written)) == list(filter(str.isdigit, name))
    return same_digits and SequenceMatcher(None, written, name).ratio() >= 0.75
