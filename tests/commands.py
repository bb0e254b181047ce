"""Runs `distill` without importing PyTorch each time. Where the shell is the point, use the `distill` fixture.

`python -m tests.commands run ...` is `distill run ...` with set speeds and blank figures.
"""

import io
import multiprocessing
import os
import resource
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout

import pytest

from distill.__main__ import main

_LIBRARIES = ["distill.entry", "transformers.models.bert.modeling_bert", "torch._dynamo"]


def run(line, cwd=".", **variables):
    """One `distill` command, in this process. Keywords other than `cwd` become environment variables."""
    program, *words = shlex.split(line)
    assert program == "distill"
    out, errors = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with ExitStack() as stack, chdir(cwd), redirect_stdout(out), redirect_stderr(errors):
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in variables.items():
            patch.setenv(name, str(value))
        if hasattr(os, "sched_getaffinity"):  # `bench` pins its process to one core
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        with pytest.raises(SystemExit) as ended:
            main(words)
    printed = (stream.buffer.getvalue().decode() for stream in (out, errors))
    return subprocess.CompletedProcess(line, ended.value.code or 0, *printed)


def start(line, log, largest_file=None):
    """One `distill` command in a process that can be killed, forked from one that has the libraries loaded."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_LIBRARIES)
    log.write_text("")
    process = context.Process(target=_forked, args=(line, log, dict(os.environ), largest_file), daemon=True)
    process.start()
    return process


def status(process):
    process.join()
    return process.exitcode


def _forked(line, log, environment, largest_file):
    os.environ.update(environment)
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    _quickly(shlex.split(line)[1:])


def _quickly(words):
    from tests.shortcuts import blank_figures, set_timer

    with set_timer(), blank_figures():
        main(words)


if __name__ == "__main__":
    _quickly(sys.argv[1:])
