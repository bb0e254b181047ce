"""Measures the server over loopback: what --workers buys, and whether a deadline holds behind other work.

    python benchmarks/serving.py BUNDLE             # requests a second with 1 worker and with 2, and their ratio
    python benchmarks/serving.py BUNDLE --deadline  # reranks behind a long /score, and of a million candidates

Run it on an idle machine, with the `serve` extra installed. Each takes under a minute.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import cycle, islice
from pathlib import Path

import clinsim
from clinsim.data import sample_pairs

DISTILL = str(Path(sys.executable).with_name("distill"))
PAIRS = sample_pairs().texts
ROUNDS, ROUND_SECONDS = 5, 3
BUDGET_MS, QUERIES = 300, 20
MOST_SECONDS = 50

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@contextmanager
def serving(bundle: Path, *flags: str) -> Iterator[int]:
    """Starts `distill serve` on loopback, and yields its port."""
    environment = {name: value for name, value in os.environ.items() if name != "CLINSIM_API_KEY"}
    command = [DISTILL, "serve", str(bundle), "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stderr is not None
            line = server.stderr.readline()
            if not (address := re.search(r"http://127\.0\.0\.1:(\d+)", line)):
                sys.exit(line)
            yield int(address[1])
        finally:
            server.kill()


@asynccontextmanager
async def connected(port: int) -> AsyncIterator[Connection]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield reader, writer
    finally:
        writer.close()


def request(route: str, body: object) -> bytes:
    content = json.dumps(body).encode()
    return f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content


async def send(connection: Connection, message: bytes) -> int:
    """Returns the count scored. Replies are not parsed, so that the load takes little of the cores that it measures."""
    reader, writer = connection
    writer.write(message)
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().splitlines()
    headers = dict(line.split(": ", 1) for line in lines)
    content = await reader.readexactly(int(headers["content-length"]))
    if " 200 " not in status:
        raise RuntimeError(content.decode())
    return int(headers["x-scored"])


def documents(count: int) -> list[str]:
    return [second for _, second in islice(cycle(PAIRS), count)]


async def rate(port: int, message: bytes, clients: int, seconds: float) -> float:
    """Requests a second, from clients that each keep one connection and send again as soon as they are answered."""
    started = time.perf_counter()

    async def client() -> int:
        answered = 0
        async with connected(port) as connection:
            while time.perf_counter() - started < seconds:
                await send(connection, message)
                answered += 1
        return answered

    return sum(await asyncio.gather(*(client() for _ in range(clients)))) / (time.perf_counter() - started)


async def compare_workers(bundle: Path, workers: int, count: int) -> None:
    """The two servers take turns, so that a slow spell falls on both."""
    message = request("/v2/rerank", {"query": PAIRS[0][0], "documents": documents(count), "top_n": 10})
    with serving(bundle) as one, serving(bundle, "--workers", str(workers)) as several:
        for port in (one, several):
            await rate(port, message, 2 * workers, seconds=0.5)
        ratios = []
        print(f"Requests a second, each of {count} documents, from {2 * workers} clients on {os.cpu_count()} cores")
        for _ in range(ROUNDS):
            base, more = [await rate(port, message, 2 * workers, ROUND_SECONDS) for port in (one, several)]
            ratios.append(more / base)
            print(f"  1 worker {base:.1f}, {workers} workers {more:.1f}: {ratios[-1]:.2f} times", flush=True)
    print(f"Median {statistics.median(ratios):.2f} times, from {min(ratios):.2f} to {max(ratios):.2f}")


def show_deadline(name: str, outcomes: list[tuple[float, int]]) -> None:
    shares = [seconds * 1000 / BUDGET_MS for seconds, _ in outcomes]
    print(
        f"  {name:<36}median {statistics.median(shares):.2f} of the budget, slowest {max(shares):.2f}; "
        f"median {statistics.median(scored for _, scored in outcomes):,.0f} scored",
        flush=True,
    )


async def check_deadline(bundle: Path) -> None:
    print(f"{QUERIES} reranks each, with a budget of {BUDGET_MS} ms, timed by the caller")
    model, million, outcomes = clinsim.load(bundle), documents(1_000_000), []
    for query, _ in PAIRS[:QUERIES]:
        started = time.perf_counter()
        scored = model.rerank(query, million, top_k=10, budget_ms=BUDGET_MS).scored
        outcomes.append((time.perf_counter() - started, scored))
    show_deadline("in Python, 1,000,000 offered", outcomes)

    rerank = request("/v1/rerank", {"query": PAIRS[0][0], "documents": documents(10_000), "top_n": 10})
    score = request("/score", {"pairs": list(islice(cycle(PAIRS), 20_000))})

    async def timed_reranks(port: int) -> list[tuple[float, int]]:
        outcomes = []
        async with connected(port) as connection:
            for _ in range(QUERIES):
                started = time.perf_counter()
                scored = await send(connection, rerank)
                outcomes.append((time.perf_counter() - started, scored))
        return outcomes

    async def keep_scoring(port: int) -> None:
        async with connected(port) as connection:
            while True:
                await send(connection, score)

    with serving(bundle, "--budget-ms", str(BUDGET_MS)) as port:
        show_deadline("served, 10,000 offered", await timed_reranks(port))
        scoring = asyncio.create_task(keep_scoring(port))
        await asyncio.sleep(0.5)
        outcomes = await timed_reranks(port)
        if not scoring.cancel():
            scoring.result()  # it failed, so nothing was in the way
        show_deadline("the same, behind /score of 20,000", outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", metavar="BUNDLE", type=Path)
    parser.add_argument("--workers", type=int, default=2, help="to compare with one")
    parser.add_argument("--documents", type=int, default=100, help="in each request")
    parser.add_argument("--deadline", action="store_true", help="measure the deadline instead")
    arguments = parser.parse_args()
    if arguments.deadline:
        work = check_deadline(arguments.bundle)
    else:
        work = compare_workers(arguments.bundle, arguments.workers, arguments.documents)
    try:
        asyncio.run(asyncio.wait_for(work, MOST_SECONDS))
    except TimeoutError:
        sys.exit(f"Stopped after {MOST_SECONDS} s. Give a faster bundle, or fewer --documents.")


if __name__ == "__main__":
    main()
