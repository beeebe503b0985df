"""DuckDB, which parses Parquet and long text."""

from typing import Any

_SETTINGS: Any = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,
    # Pieces are shared among threads, each with a connection of its own.
    "threads": 1,
    "temp_directory": "",
}


def connect() -> Any:
    """An empty database in memory, which never reaches the network."""
    import duckdb

    return duckdb.connect(config=_SETTINGS)
