"""The steps of stages with a `batch`: of lists, or of tables. A batch ends with its part."""

import pickle
from typing import Any

from supervisor._child.parts.steps import Kept, Step, pickle_of
from supervisor._child.workers.fused.step_page import CallId
from supervisor._child.workers.work import one_for_each
from supervisor._core.drop import Drop


class _Gathering(Step):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._size = self._work.stage.batch or 1
        self._items: list[Any] = []
        self._kept_items: list[tuple[int, bytes]] = []

    def push(self, item: Any, number: int) -> None:
        """It takes a copy, as the stage before may give the same object again."""
        self._kept_items.append((number, pickled := pickle_of(item)))
        self._items.append(pickle.loads(pickled) if pickled and self._place else item)
        if len(self._items) >= self._size:
            self._take_items()

    def _take_items(self) -> None:
        raise NotImplementedError


class ListStep(_Gathering):
    _calls_items: Kept = ()

    def flush(self) -> None:
        if self._items:
            self._take_items()
        super().flush()

    def _take_items(self) -> None:
        items, kept, self._items, self._kept_items = self._items, self._kept_items, [], []
        if not self._take_list(items, kept) and self._work.stage.unbatch and len(items) > 1:
            for item, (number, pickled) in zip(items, kept, strict=True):
                self._take_list([pickle.loads(pickled) if pickled else item], [(number, pickled)])

    def _take_list(self, items: list[Any], kept: Kept) -> bool:
        self._calls_items = kept
        return self._take(items, _pickle_of_all(kept), kept[0][0], len(items))

    def _afresh(self, argument: Any, pickled: bytes) -> Any:
        return [pickle.loads(each) for _, each in self._calls_items] if pickled else argument

    def _kept(self, call: CallId, argument: Any, pickled: bytes) -> Kept:
        return self._calls_items if pickled else ()

    def _as_passed_on(self, result: Any) -> Any:
        as_passed_on = super()._as_passed_on
        if not self._work.stage.unbatch:
            return as_passed_on(result)
        return [as_passed_on(each) for each in one_for_each(result, len(self._calls_items))]

    def _pass_on(self, result: Any, call: CallId, pickled: bytes) -> None:
        self._owner.add_counts(self._place)
        if not self._work.stage.unbatch:
            results = [(result, (call[1], pickle_of(self._afresh([], pickled)) if type(result) is Drop else b""))]
        else:
            results = list(zip(result, self._calls_items, strict=True))
        for each, (number, own) in results:
            if type(each) is Drop:
                self._owner.drop(self._place, each, number, own)
            else:
                self._taker.push(each, number)


class TableStep(_Gathering):
    """Rows that come in columns stay in them. A table cannot be changed, so none is copied for a retry."""

    def __init__(self, *arguments: Any) -> None:
        from supervisor._child.formats.tables import converting

        super().__init__(*arguments)
        self._table_returned, self._is_generator = converting.table_returned, False
        self._tables: list[tuple[Any, int]] = []  # each with its number
        self._rows = 0
        self.has_rows_in_order = False  # the numbers of a table's rows follow one another

    def push_table(self, table: Any, number: int) -> None:
        if self._tables and table.schema != self._tables[0][0].schema:
            self._take_tables()
        while len(table):
            some, table = table.slice(0, self._size - self._rows), table.slice(self._size - self._rows)
            self._tables.append((some, number))
            self._rows += len(some)
            number += len(some) * self.has_rows_in_order
            if self._rows == self._size:
                self._take_tables()

    def flush(self) -> None:
        if self._items:
            self._take_items()
        if self._tables:
            self._take_tables()
        super().flush()

    def _take_items(self) -> None:
        items, kept, self._items, self._kept_items = self._items, self._kept_items, [], []
        self._take(items, _pickle_of_all(kept), kept[0][0], len(items))

    def _take_tables(self) -> None:
        import pyarrow

        tables, self._tables, self._rows = self._tables, [], 0
        table = pyarrow.concat_tables(each for each, _ in tables)
        self._take(table, b"", tables[0][1], len(table))

    def _call(self, argument: Any) -> Any:
        return self._work.on_tables(argument)

    def _afresh(self, argument: Any, pickled: bytes) -> Any:
        return argument

    def _kept(self, call: CallId, argument: Any, pickled: bytes) -> Kept:
        if pickled:
            return pickle.loads(pickled)  # type: ignore[no-any-return]
        if type(argument) is list:
            return ()
        return [(call[1] + at * self.has_rows_in_order, pickle_of(row)) for at, row in enumerate(argument.to_pylist())]

    def _as_passed_on(self, result: Any) -> Any:
        table = self._table_returned(result)
        return table if self._encode is None or type(table) is Drop else list(map(self._encode, table.to_pylist()))

    def _take(self, argument: Any, pickled: bytes, number: int, items: int, error: BaseException | None = None) -> bool:
        self._argument = argument
        return super()._take(argument, pickled, number, items, error)

    def _pass_on(self, result: Any, call: CallId, pickled: bytes) -> None:
        self._owner.add_counts(self._place)
        if type(result) is Drop:
            rows = self._argument if type(self._argument) is list else self._argument.to_pylist()
            self._owner.drop(self._place, result, call[1], pickle_of(rows))
        elif type(result) is list:
            for row in result:
                self._taker.push(row, call[1])
        else:
            self._taker.push_table(result, call[1])


def _pickle_of_all(kept: Kept) -> bytes:
    return pickle_of(kept) if all(each for _, each in kept) else b""
