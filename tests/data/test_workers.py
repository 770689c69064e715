import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hf_tokenizers.data.job import encode_dataset, workers
from hf_tokenizers.data.job.workers import map_in_order
from tests.data.samples import chat, make_chats, read_files, write_jsonl


def test_results_keep_their_order_and_tasks_are_taken_lazily():
    tasks = iter(range(0, -50, -1))
    results = map_in_order(abs, tasks, 2, None)
    assert [next(results) for _ in range(5)] == [0, 1, 2, 3, 4]
    results.close()
    assert len(list(tasks)) > 40


def test_a_dead_worker_is_an_error_with_a_way_out():
    with pytest.raises(ValueError, match="A worker process died"):
        list(map_in_order(os._exit, [1, 1], 2, None))


def test_workers_do_not_outlive_a_killed_job():
    code = (
        "import itertools, time; from hf_tokenizers.data.job.workers import map_in_order\n"
        "for _ in map_in_order(time.sleep, itertools.repeat(0.01), 2, None): print(flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, bufsize=0) as job:
        assert job.stdout.readline() == b"\n"
        job.kill()
        # The workers hold the pipe too, so it ends only once they have.
        while select.select([job.stdout], [], [], 30)[0]:
            if not job.stdout.read(4096):
                return
        pytest.fail("The workers are still running.")


def test_windows_gets_no_more_workers_than_it_allows(monkeypatch):
    sizes = []

    def open_pool(size, *_, **__):
        sizes.append(size)
        return ThreadPoolExecutor(1)

    monkeypatch.setattr(workers, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(workers, "ProcessPoolExecutor", open_pool)
    assert list(map_in_order(abs, [-1], 128, None)) == [1] and sizes == [61]


@pytest.mark.integration
def test_a_lost_scheduler_is_one_message(tmp_path, repo):
    from distributed import Client

    path = write_jsonl(tmp_path / "a.jsonl", [chat("Q", "A")])
    address_file = tmp_path / "scheduler.json"
    start = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1"]
    start += ["--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen([*start, "--scheduler-file", address_file]) as scheduler:
        try:
            while not (address_file.exists() and address_file.read_text().endswith("}")):
                assert scheduler.poll() is None
                time.sleep(0.1)
            address = json.loads(address_file.read_bytes())["address"]
            command = [sys.executable, "-c", "from hf_tokenizers.cli import main; main()", "encode"]
            command += [repo, path, "--scheduler", address]
            job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            with Client(address, set_as_default=False) as client:  # With no worker, the job waits.
                while not client.who_has() and job.poll() is None:
                    time.sleep(0.1)
        finally:
            scheduler.kill()
    errors = job.communicate(timeout=120)[1]
    assert errors.startswith("Error: The connection to the Dask scheduler"), errors
    assert (job.returncode, errors.count("\n")) == (1, 1)


@pytest.mark.integration
def test_a_cluster_gives_the_local_output(tmp_path, repo, small_shards, monkeypatch):
    from distributed import LocalCluster

    rows = [*make_chats(5000), chat("No reply")]
    write_jsonl(tmp_path / "a.jsonl", rows)
    write_jsonl(tmp_path / "b.json", [[{"messages": row} for row in rows[:100]]])

    def run(out, on_error="skip", **options):
        options |= {"pack": True, "max_length": 512, "on_error": on_error}
        encode_dataset(repo, ["a.jsonl", "b.json"], out=tmp_path / out, **options)
        return read_files(tmp_path / out)

    def kill_a_worker_part_way():
        while (
            len(list(tmp_path.glob("killed/__job__/shards/*.shard"))) < 5 and not finished.is_set()
        ):
            time.sleep(0.005)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        shards_at_kill.append(len(list(tmp_path.glob("killed/__job__/shards/*.shard"))))

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        monkeypatch.chdir(tmp_path)  # The workers stay where they are.
        expected = run("local", workers=1)
        assert run("cluster", scheduler=cluster.scheduler_address) == expected
        with pytest.raises(ValueError, match="line 5001: nothing to train"):
            run("stopped", "stop", scheduler=cluster.scheduler_address)

        shards_at_kill, finished = [], threading.Event()
        killer = threading.Thread(target=kill_a_worker_part_way)
        killer.start()
        try:
            assert run("killed", scheduler=cluster.scheduler_address) == expected
        finally:
            finished.set()
            killer.join()
        assert shards_at_kill[0] < len(list(tmp_path.glob("local/*.parquet")))
