"""A bolt's input."""

from collections import namedtuple
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex


class Row(tuple[Any, ...]):
    """One input of a bolt. Read a field as `row.card`, `row["card"]` or `row[0]`.

    As with a named tuple, all else starts with an underscore, so that it hides no field.
    """

    __slots__ = ()

    _fields: ClassVar[tuple[str, ...]] = ()
    """The names of the row's fields."""
    _source: ClassVar[str] = ""
    """The id of the component that emitted the row."""
    _stream: ClassVar[str] = ""
    """The stream that the row was emitted on."""
    _key_fields: ClassVar[tuple[str, ...]] = ()

    def _asdict(self) -> dict[str, Any]:
        """Gives the row's values by field."""
        return dict(zip(self._fields, self, strict=True))

    def __getitem__(self, field: str | SupportsIndex | slice) -> Any:
        if isinstance(field, str):
            if field not in self._fields:
                raise KeyError(f"there is no field {field!r} in {list(self._fields)}")
            field = self._fields.index(field)
        return super().__getitem__(field)

    def __repr__(self) -> str:
        return f"Row({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

    if TYPE_CHECKING:

        def __getattr__(self, field: str) -> Any: ...


def row_type(source: str, stream: str, fields: Sequence[str], key: Sequence[str]) -> type[Row]:
    """Makes the class of one input's rows. Calling it with the values makes a row."""
    # A named tuple's getters are written in C, and work on any tuple.
    names = [f"f{index}" for index in range(len(fields))]
    named = namedtuple("named", names)  # type: ignore[misc]
    members = {
        field: getattr(named, name)
        for field, name in zip(fields, names, strict=True)
        if not (field.startswith("_") and hasattr(Row, field))
    }
    members.update(
        __slots__=(), _fields=tuple(fields), _source=source, _stream=stream, _key_fields=tuple(key)
    )
    # The name shows in the error for a field that the row lacks.
    return type(f"Row({', '.join(fields)})", (Row,), members)
