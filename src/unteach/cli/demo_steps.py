"""Runs the demo's commands. A story that runs beside another holds its output back until its turn."""

import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any

from unteach.cli.output import Output
from unteach.core.errors import UnfinishedError
from unteach.models.ranks.launch import environment_apart


class DemoSteps:
    def __init__(self, output: Output, *, is_held: bool = False) -> None:
        self._output, self._lock = output, threading.Lock()
        self._held: list[Callable[[], object]] | None = [] if is_held else None
        self._process: subprocess.Popen[str] | None = None
        self._is_stopped = False

    def say(self, text: str, style: str = "") -> None:
        self._show(partial(self._output.stderr.out, text, style=style, highlight=False))

    def run(self, title: str, command: str, folder: Path, *, is_captured: bool = False) -> tuple[int, str]:
        """Its exit code and, if captured, what it printed."""
        arguments = [*shlex.split(command), *["--json"] * is_captured]
        self.say(f"\n{title}\n$ unteach {shlex.join(arguments)}", "bold")
        results = sys.stderr if self._output.as_json else sys.stdout
        with self._lock:
            if self._is_stopped:
                raise UnfinishedError("The demo was stopped.")
            piped = subprocess.PIPE if self._held is not None else None
            self._process = process = subprocess.Popen(
                [sys.executable, "-m", "unteach", *arguments],
                cwd=folder,
                stdout=subprocess.PIPE if is_captured else piped or (results if self._output.as_json else None),
                stderr=piped,
                encoding="utf-8",
                errors="replace",
                env={"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // 2, 1))} | environment_apart(),
            )
        with process, ThreadPoolExecutor(1) as pool:
            pool.submit(self._pass_on, process.stderr, sys.stderr)
            printed = process.stdout.read() if process.stdout and is_captured else ""
            self._pass_on(process.stdout, results)
        return process.wait(), printed

    def take_the_stage(self) -> None:
        with self._lock:
            for show in self._held or ():
                show()
            self._held = None

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._process:
                self._process.terminate()

    def _pass_on(self, lines: IO[str] | None, to: Any) -> None:
        for line in lines or ():
            self._show(partial(print, line, end="", file=to, flush=True))

    def _show(self, show: Callable[[], object]) -> None:
        with self._lock:
            if self._held is None:
                show()
            else:
                self._held.append(show)
