"""The progress bar appears when asked for, or on long work at a terminal."""

import io
import sys
import threading
from functools import partial

import numpy as np
import pytest

import anygauss as ag
from anygauss._methods import progress
from tests.support import (
    JAX,
    MEAN,
    PRECISION,
    assert_close,
    each_approximation,
    may_be_unreliable,
    normal,
    three_normals,
)

pytestmark = may_be_unreliable
laplace = partial(ag.laplace, init=np.zeros(3), draws=100, rng=0)


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        self.written.set()
        return super().write(text)


def terminal_after(monkeypatch, delay):
    """Put a terminal at stderr, where work is long after `delay` seconds."""
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


@each_approximation
def test_a_bar_counts_the_evaluations_and_changes_nothing(target, method, capsys):
    shown = method(target, np.zeros(3), progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert f"{method.func.__name__}: {shown.evaluations.rows} evaluations" in err
    assert_close(shown.draws, method(target, np.zeros(3)).draws, 0)


def test_a_compiled_run_has_a_bar_too(capsys):
    laplace(three_normals(JAX), init=JAX.array([0, 0, 0]), progress=True)
    assert "laplace" in capsys.readouterr().err


def test_long_work_at_a_terminal_shows_one(monkeypatch):
    terminal = terminal_after(monkeypatch, 0)

    def log_density(x):
        assert terminal.written.wait(60)
        return normal(x, MEAN, PRECISION)

    laplace(log_density)
    assert "laplace" in terminal.getvalue()


@pytest.mark.parametrize(("delay", "option"), [(3600, None), (0, False)])
def test_short_work_or_false_shows_none(target, monkeypatch, delay, option):
    terminal = terminal_after(monkeypatch, delay)
    laplace(target, progress=option)
    assert terminal.getvalue() == ""


def test_a_log_file_gets_none(target, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    laplace(target)
    assert capsys.readouterr() == ("", "")


def test_without_tqdm_the_default_is_silent(target, monkeypatch):
    terminal = terminal_after(monkeypatch, 0)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    laplace(target)
    assert terminal.getvalue() == ""


def test_an_error_closes_the_bar(capsys):
    with pytest.raises(ZeroDivisionError):
        laplace(lambda x: 1 / 0, progress=True)
    assert capsys.readouterr().err.endswith("\n")
