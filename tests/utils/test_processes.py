import os
import platform
import signal
from unittest import mock

import pytest

from invar._utils import processes


def test_environment_variables_are_set_unset_and_restored_after_an_error(monkeypatch):
    monkeypatch.setenv("INVAR_CHANGED", "old")
    monkeypatch.setenv("INVAR_UNSET", "old")
    before = dict(os.environ)
    changes = {"INVAR_CHANGED": "new", "INVAR_UNSET": None, "INVAR_ADDED": "new"}
    with pytest.raises(KeyError), processes.environment(changes):
        assert {name: os.environ.get(name) for name in changes} == changes
        raise KeyError
    assert os.environ == before


def test_a_signal_handler_is_restored_after_an_error():
    before = signal.getsignal(signal.SIGUSR1)
    received = []
    with (
        pytest.raises(KeyError),
        processes.signal_handler(signal.SIGUSR1, lambda number, _: received.append(number)),
    ):
        signal.raise_signal(signal.SIGUSR1)
        raise KeyError
    assert received == [signal.SIGUSR1]
    assert signal.getsignal(signal.SIGUSR1) == before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_in_the_block_and_given_back_after_it():
    libc = mock.Mock(wraps=processes.ctypes.CDLL(None))

    def trim_threshold():
        return dict(call.args for call in libc.mallopt.call_args_list)[processes.M_TRIM_THRESHOLD]

    with mock.patch("ctypes.CDLL", return_value=libc), processes.reuse_freed_memory():
        assert trim_threshold() == 2**31 - 1
        libc.malloc_trim.assert_not_called()
    assert trim_threshold() == 64 * 2**20
    libc.malloc_trim.assert_called_once()


@pytest.mark.parametrize(("rank", "expected"), [(None, True), ("0", True), ("1", False)])
def test_only_local_rank_0_is_the_first_rank(rank, expected):
    with processes.environment({"LOCAL_RANK": rank}):
        assert processes.is_first_rank() == expected
