"""A DuckDB connection that sees one store and nothing else."""

import glob
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from planktonray.errors import REPAIR_ADVICE, StoreError
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import BY_SITE, SCHEMAS
from planktonray.store.storage import Store, lacks_columns, new_id

_SQL_TYPES = {
    "string": "VARCHAR",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "bool": "BOOLEAN",
    "binary": "BLOB",
    "timestamp[us]": "TIMESTAMP",
    "date32[day]": "DATE",
    "list<item: string>": "VARCHAR[]",
    "list<item: int32>": "INTEGER[]",
    "list<item: double>": "DOUBLE[]",
    "list<item: halffloat>": "FLOAT[]",
}


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def text_table(columns: Mapping[str, Collection[str | None]]) -> str:
    """SQL text for a small table. Unlike an Arrow table, every cursor can see it."""
    lists = {
        name: ", ".join("NULL" if text is None else literal(text) for text in texts) for name, texts in columns.items()
    }
    return f"(SELECT {', '.join(f'unnest([{texts}]::VARCHAR[]) AS {name}' for name, texts in lists.items())})"


def class_key_sql(column: str) -> str:
    """`records.class_key` in SQL."""
    return f"replace(lower({column}), '_', ' ')"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def no_rows(table: str) -> str:
    columns = (f"NULL::{_SQL_TYPES[str(field.type)]} AS {identifier(field.name)}" for field in SCHEMAS[table])
    return f"(SELECT {', '.join(columns)} WHERE false)"


class Database:
    def __init__(self, store: Store, connection: duckdb.DuckDBPyConnection) -> None:
        self.store, self.connection = store, connection

    def scan(self, table: str, files: Sequence[File]) -> str:
        """SQL text that reads these files."""
        if not files:
            return no_rows(table)
        if formats := sorted({file.format for file in files if lacks_columns(file)}):
            site = ", instrument AS site" if table in BY_SITE else ""
            parts = [f"FROM {self.scan(table, [file for file in files if not lacks_columns(file)])}"]
            parts += [f"SELECT *{site} FROM {self._read([f for f in files if f.format == old])}" for old in formats]
            columns = ", ".join(map(identifier, SCHEMAS[table].names))
            return f"(SELECT {columns} FROM ({' UNION ALL BY NAME '.join(parts)}))"
        return self._read(files)

    def _read(self, files: Sequence[File]) -> str:
        paths = ", ".join(literal(glob.escape(self.store.url(file))) for file in files)
        return f"(FROM read_parquet([{paths}], hive_partitioning = false))"  # so that two need no alias in a join

    def stored(self, manifest: Manifest, table: str, owner: str | None = None, raw: bool | None = None) -> str:
        """SQL text that reads all of a stored table, or one owner's part of it."""
        return self.scan(table, manifest.select(table, owner, raw))

    def define_stored(self, manifest: Manifest, *tables: str) -> None:
        self.define(**{table: self.stored(manifest, table) for table in tables})

    def create(self, sql: str, **parameters: Any) -> Relation:
        """Keep a query's result, on disk if it is large."""
        relation = Relation(self, f"t_{new_id()}")
        self.execute(f"CREATE TABLE {relation} AS {sql}", **parameters)
        return relation

    def define(self, **relations: str | pa.Table) -> None:
        """Name SQL text or Arrow tables for later queries."""
        for name, relation in relations.items():
            if isinstance(relation, str):
                self.connection.execute(f"CREATE OR REPLACE VIEW {name} AS FROM {relation}")
            else:
                self.connection.register(name, relation)

    def execute(self, sql: str, **parameters: Any) -> None:
        self.connection.execute(sql, parameters)

    def table(self, sql: str, like: str | None = None, **parameters: Any) -> pa.Table:
        """The result, with the columns and types of the stored table `like`."""
        return _conform(self.connection.sql(sql, params=parameters).to_arrow_table(), like)

    def rows(self, sql: str, **parameters: Any) -> list[dict[str, Any]]:
        return self.table(sql, **parameters).to_pylist()

    def value(self, sql: str, **parameters: Any) -> Any:
        return self.connection.execute(sql, parameters).fetchall()[0][0]

    def chunks(self, sql: str, like: str | None = None, size: int = 65536) -> Iterator[pa.Table]:
        """Stream a result. It runs on its own cursor, so it sees SQL views and tables but not Arrow ones."""
        for batch in self.connection.cursor().sql(sql).to_arrow_reader(size):
            yield _conform(pa.Table.from_batches([batch]), like)


@dataclass(frozen=True)
class Relation:
    """A handle on a temporary table. In SQL text it stands for the table's name."""

    db: Database
    name: str

    def __str__(self) -> str:
        return self.name

    def count(self) -> int:
        return self.db.value(f"SELECT count(*) FROM {self}")


def _conform(rows: pa.Table, like: str | None) -> pa.Table:
    return rows.select(SCHEMAS[like].names).cast(SCHEMAS[like]) if like else rows


@contextmanager
def connect(store: Store, memory_limit: str | None = "600MB") -> Iterator[Database]:
    """Past the memory limit DuckDB spills to disk, which keeps a driver small however large the store."""
    with tempfile.TemporaryDirectory(prefix="planktonray-") as spill:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": spill,
        }
        with duckdb.connect(
            config=config | ({"memory_limit": memory_limit, "threads": 2} if memory_limit else {})
        ) as connection:
            if not store.is_local:
                connection.register_filesystem(store.fs)
            allowed = ", ".join(
                map(literal, {f"{spell(folder)}/" for folder in store.folders for spell in (str, glob.escape)})
            )
            connection.execute(
                f"SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false; SET allowed_directories = [{allowed}];"
                "SET enable_external_access = false"
            )
            try:
                yield Database(store, connection)
            except duckdb.InterruptException:
                raise KeyboardInterrupt from None
            except duckdb.OutOfMemoryException as error:
                raise MemoryError(str(error)) from error
            except duckdb.Error as error:
                if is_damage(error):
                    raise StoreError(f"Cannot read the store {store.location}: {error}\n{REPAIR_ADVICE}") from error
                raise


def is_damage(error: duckdb.Error) -> bool:
    """Whether it is about a file, and not about the query."""
    about_a_file = isinstance(error, duckdb.IOException) or re.search(
        r"[0-9a-f]{32}\.parquet|TProtocolException", str(error)
    )
    return bool(about_a_file)
