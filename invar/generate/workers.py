"""Render processes. They are spawned, because a child forked after a render hangs."""

import multiprocessing
import os
import signal
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Self

from invar._utils.processes import die_with_parent, usable_cores
from invar.errors import InvarError
from invar.generate.config import RenderConfig
from invar.generate.plan import ShardPlan, plan_shards
from invar.sim.render.gl import GLBackend

TRIES = 3
CHECK = "check"

Job = ShardPlan | str


class Worker:
    def __init__(self, config: RenderConfig, backend: GLBackend, folder: Path, gpu: int) -> None:
        self.gpu, self.timeout = gpu, config.worker_timeout
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, config, backend, folder, gpu))
        # Ctrl-C is the parent's to handle. A child inherits this, even while it starts up.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        far_end.close()
        self.job: Job | None = None
        self.pairs, self.heard = 0, 0.0

    def give(self, job: Job) -> None:
        self.job, self.pairs, self.heard = job, 0, time.monotonic()
        with suppress(OSError):  # if it has died, `listen` will say so
            self.pipe.send(job)

    def listen(self) -> tuple[str, Any] | None:
        """Its next message, if any. Death and long silence both read as "lost"."""
        try:
            if self.pipe.poll():
                self.heard = time.monotonic()
                return self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            return "lost", f"died with exit code {self.process.exitcode}"
        silent = time.monotonic() - self.heard > self.timeout
        return ("lost", f"was silent for {self.timeout:.0f} s") if silent else None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Pool:
    """Gives out shards, and replaces a worker that dies or falls silent."""

    def __init__(self, config: RenderConfig, backend: GLBackend, folder: Path) -> None:
        self.config, self.backend, self.folder = config, backend, folder
        self.size = config.workers or usable_cores()
        self.workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        while self.workers:
            self.workers.pop().stop()

    def check(self, shard_count: int) -> dict[str, Any]:
        """Have a worker try the input, and make one pair. Returns the hashes of its files."""
        # The others that the shards will need start up meanwhile.
        for _ in range(min(self.size, shard_count)):
            self.workers.append(self._spawn())
        return next(self._run([CHECK], lambda _: None))

    def render(self, plans: list[ShardPlan], advance: Callable[[int], None]) -> None:
        for _ in self._run(list(plans), advance):
            pass

    def _spawn(self) -> Worker:
        load = Counter(worker.gpu for worker in self.workers)
        gpu = min(range(max(1, self.backend.gpus)), key=lambda index: load[index])
        return Worker(self.config, self.backend, self.folder, gpu)

    def _run(self, jobs: list[Job], advance: Callable[[int], None]) -> Iterator[Any]:
        waiting, losses = jobs[::-1], Counter[Job | None]()
        while waiting or any(worker.job for worker in self.workers):
            idle = [worker for worker in self.workers if not worker.job]
            if waiting and (idle or len(self.workers) < self.size):
                if not idle:
                    self.workers.append(self._spawn())
                (idle or self.workers)[-1].give(waiting.pop())
                continue
            busy = [worker for worker in self.workers if worker.job]
            wait([worker.pipe for worker in busy], timeout=1)
            for worker in busy:
                match worker.listen():
                    case "pair", _:
                        worker.pairs += 1
                        advance(1)
                    case "done", result:
                        worker.job = None
                        yield result
                    case "error", error:
                        raise error
                    case "lost", how if worker.job:
                        self.workers.remove(worker)
                        worker.stop()
                        advance(-worker.pairs)
                        waiting.append(worker.job)
                        losses[worker.job] += 1
                        if losses[worker.job] == TRIES:
                            raise InvarError(
                                f"A render worker {how}, {TRIES} times on the same work. Try fewer "
                                "--workers, and run `invar doctor`. Finished shards are kept."
                            )


def _serve(
    pipe: Connection, config: RenderConfig, backend: GLBackend, folder: Path, gpu: int
) -> None:
    die_with_parent()
    backend.activate(gpu)
    os.environ.setdefault("LP_NUM_THREADS", "0")  # a worker has one core, so Mesa needs no threads
    try:
        import mujoco

        from invar.generate.pairs import make_samples, write_pairs
        from invar.generate.setup import RenderSetup

        mujoco.set_mju_user_warning(lambda _: None)  # or it leaves a log in the user's folder
        stage = RenderSetup(config)
        while job := pipe.recv():
            if job == CHECK:
                stage.check(lambda: pipe.send(("alive", None)))
                next(make_samples(stage, plan_shards(config)[0], Counter()))
                pipe.send(("done", stage.identity()))
            else:
                write_pairs(stage, folder, job, lambda: pipe.send(("pair", None)))
                pipe.send(("done", None))
    except (EOFError, BrokenPipeError, ConnectionResetError):
        pass  # the parent has gone
    except (InvarError, OSError) as error:
        pipe.send(("error", error))
    except Exception:
        pipe.send(("error", RuntimeError(f"A render worker failed:\n{traceback.format_exc()}")))
