"""DuckDB, which parses Parquet and long text."""

import os
import threading
from typing import Any

_SETTINGS: Any = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,
    # Pieces are shared among threads, each with a connection of its own.
    "threads": 1,
    "temp_directory": "",
}


_thread = threading.local()


def connection() -> Any:
    """This thread's empty database, which never reaches the network."""
    if getattr(_thread, "process", None) != os.getpid():
        import duckdb

        database = duckdb.connect(config=_SETTINGS)
        database.execute("set disable_parquet_prefetching = true")  # It takes whole row groups.
        _thread.database, _thread.process = database, os.getpid()
    return _thread.database
