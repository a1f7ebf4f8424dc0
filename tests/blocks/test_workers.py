"""A cluster that is lost is named, and one that is only slow is waited for."""

import os
import threading
import time
from functools import partial

import pytest

from foldfit import InputError
from foldfit.blocks import workers
from foldfit.blocks.workers import Piece, workers_at

distributed = pytest.importorskip("distributed")
LOCAL = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "n_workers": 1}


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 1.5)
    monkeypatch.setattr(workers, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 2)
    with distributed.LocalCluster(processes=False, threads_per_worker=1, **LOCAL) as cluster:
        yield cluster


def numbers(cluster, read, count=8, midway=lambda: None):
    pieces, found = [Piece(read, 1)] * count, []
    with workers_at(cluster.scheduler_address, use_running_client=False) as crew:
        for number in crew.map("Counting", lambda number, _: number, pieces, int):
            found.append(number)
            if number == 1:
                midway()
    return found


def test_losing_every_worker_is_an_error(cluster):
    with pytest.raises(InputError, match="Every Dask worker was lost"):
        numbers(cluster, list, midway=lambda: cluster.scale(0))


def test_losing_the_scheduler_is_an_error(cluster):
    with pytest.raises(InputError, match="scheduler was lost"):
        numbers(cluster, list, midway=lambda: cluster.sync(cluster.scheduler.close))
    cluster.scheduler_comm = None  # or closing the cluster would wait to say goodbye


def test_a_slow_worker_is_waited_for(cluster):
    assert numbers(cluster, partial(time.sleep, 2), count=1) == [0]


def test_a_restarted_worker_is_waited_for(cluster):
    def restart():
        cluster.scale(0)
        threading.Timer(0.5, cluster.scale, [1]).start()

    assert numbers(cluster, partial(time.sleep, 0.05), midway=restart) == list(range(8))


def test_a_tasks_own_fault_is_not_blamed_on_the_cluster(cluster, tmp_path):
    with pytest.raises(FileNotFoundError):
        numbers(cluster, (tmp_path / "absent").read_text)


def test_a_piece_that_kills_its_workers_is_an_error():
    import dask

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(threads_per_worker=1, **LOCAL) as cluster,
        pytest.raises(InputError, match="workers keep dying"),
    ):
        numbers(cluster, partial(os._exit, 1), count=1)
