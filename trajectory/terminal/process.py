"""The terminal's operating system process. `MetaTrader5.initialize` launches the terminal if it is not running."""

from pathlib import Path

import psutil

EXECUTABLE_NAME = "terminal64.exe"


def find_terminal_processes(installation_directory: str) -> list[psutil.Process]:
    """Return the running processes of the terminal in `installation_directory`, each with `info["exe"]`."""
    executable = Path(installation_directory, EXECUTABLE_NAME).resolve()
    processes = psutil.process_iter(["exe"])
    return [
        process for process in processes if process.info["exe"] and Path(process.info["exe"]).resolve() == executable
    ]
