"""Hands a study's steps to Ray. Each is a task, sent once its inputs have ended, and again if its worker dies."""

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Generator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.training.device import choose_device
from distill.config import raise_together
from distill.study.steps.step import Needs, Step, Unfinished, attempt
from distill.study.store import Store

_RETRIES = 3  # after a worker dies; a step that fails by itself is not tried again

Node = dict[str, Any]

_PACKAGES = ("baselines", "clinsim", "clinsim_torch", "distill", "export")
_SOURCE_SUFFIXES = (".py", ".txt", ".tsv")  # not caches, nor an editor's copies


def run_on_cluster(
    steps: Sequence[Step], store: Store, device: str
) -> Generator[tuple[Step, Unfinished | None], None, None]:
    """Yields each step as it ends. `steps` come after their inputs."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise ClinsimError("The Ray cluster has no node with a CPU to work on. Start a worker node first.")
    gpus = 0 if device == "cpu" else sum(node["Resources"].get("GPU", 0) for node in nodes)
    if device == "cuda" and not gpus:
        raise ClinsimError("--device cuda: the Ray cluster has no GPU. Use --device cpu, or --device auto.")
    _check_nodes(nodes, steps, store)
    cpus = sum(node["Resources"]["CPU"] for node in nodes)
    notice(f"Ray: {len(nodes)} node(s), with {cpus:g} CPU(s) and {gpus:g} GPU(s) to use.")

    # A worker that is used again would keep its GPU's memory from the next step's.
    tasks = {0: ray.remote(_work), 1: ray.remote(max_calls=1)(_work)}
    running: dict[Any, Step] = {}

    def send(step: Step) -> None:
        asked = resources(step.needs(), nodes, bool(gpus))
        # Ray's own retries would not count the workers that it kills for lack of memory, and so might never end.
        task = tasks[asked["num_gpus"]].options(name=step.title, max_retries=0, **asked)
        running[task.remote(step, store.root, asked["num_cpus"], bool(asked["num_gpus"]))] = step

    unsent = {step.key: step for step in steps}
    coming, lacking, deaths = set(unsent), set[str](), Counter[str]()
    try:
        while True:
            for step in list(unsent.values()):
                if any(needed.key in lacking for needed in step.required):
                    coming.remove(unsent.pop(step.key).key)
                    lacking.add(step.key)
                    yield step, Unfinished()
                elif not any(needed.key in coming for needed in step.inputs):
                    send(unsent.pop(step.key))
            if not running:
                return
            (ended,), _ = ray.wait(list(running))
            step = running.pop(ended)
            try:
                outcome = ray.get(ended)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, OSError):  # a full disk stops the study, as it does without Ray
                    raise error.cause from None
                outcome = _given_up(error.cause)
            except ray.exceptions.RayError as error:
                deaths[step.key] += 1
                if deaths[step.key] <= _RETRIES:
                    send(step)
                    continue
                outcome = _given_up(error)
            coming.remove(step.key)
            if outcome:
                lacking.add(step.key)
            yield step, outcome
    finally:
        for unfinished in running:  # a cluster that the caller joined would go on working
            ray.cancel(unfinished)


def resources(needs: Needs, nodes: Sequence[Node], use_gpus: bool) -> dict[str, Any]:
    """Held to what one node has, since Ray would wait for ever on a request that none can meet."""
    gpu = needs.gpu and use_gpus
    offers = [node["Resources"] for node in nodes if not gpu or node["Resources"].get("GPU")]
    roomiest = max(offers, key=lambda offer: (min(offer["memory"], needs.memory_bytes), offer["CPU"]))
    return {
        "num_cpus": 1 if gpu else min(needs.cpus, int(roomiest["CPU"])),
        "num_gpus": int(gpu),
        "memory": min(needs.memory_bytes, int(roomiest["memory"])),
    }


def _work(step: Step, root: Path, cpus: int, gpu: bool) -> Unfinished | None:
    torch.set_num_threads(cpus)  # a worker is reused for steps of other sizes
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    return attempt(step, Store(root), choose_device("auto" if gpu else "cpu"))


def _given_up(cause: BaseException) -> Unfinished:
    kind = type(cause).__name__
    return Unfinished(failure=f"Ray gave up on it ({kind}). See the cluster's logs; its worker may lack memory.")


def _check_nodes(nodes: Sequence[Node], steps: Sequence[Step], store: Store) -> None:
    files = sorted(
        {str(value.path.absolute()) for step in steps for value in vars(step).values() if isinstance(value, Checkpoint)}
    )

    # These two are nested, so that they travel by value and can answer from a node with other code, or none.
    def code_digest() -> str | None:
        """Of the source and its word lists. Two checkouts can have one version and give different results."""
        digest = hashlib.sha256()
        for package in _PACKAGES:
            spec = find_spec(package)
            if spec is None or spec.origin is None:
                return None
            folder = Path(spec.origin).parent
            for path in sorted(folder.rglob("[!.]*")):
                if path.suffix in _SOURCE_SUFFIXES:
                    digest.update(f"{package}/{path.relative_to(folder)}".encode() + b"\0" + path.read_bytes() + b"\0")
        return digest.hexdigest()

    def look(token: str) -> tuple[bool, list[str], str | None]:
        absent = [file for file in files if not Path(file).exists()]
        return os.access(token, os.R_OK | os.W_OK), absent, code_digest()

    # A new file, since a folder of the same name on another disk would not show it.
    with tempfile.NamedTemporaryFile(dir=store.root / "locks", prefix="seen-") as token:
        on_node = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        answers = ray.get(
            [ray.remote(look).options(num_cpus=0, scheduling_strategy=one).remote(token.name) for one in on_node]
        )
    faults, own_code = [], code_digest()
    for node, (sees_store, absent, code) in zip(nodes, answers, strict=True):
        name = f"The Ray node {node['NodeManagerAddress']}"
        if not sees_store:
            faults.append(
                f"{name} cannot use the store {store.root}. Set CLINSIM_STORE to a folder that every node mounts at "
                "the same path, and run Ray there as the same user."
            )
        if absent:
            faults.append(
                f"{name} cannot see {absent[0]}. Run `distill fetch --to DIR` with a folder that every node mounts, "
                "add --models DIR, and keep any --path there too."
            )
        if code != own_code:
            found = "other clinsim code than this machine" if code else "no clinsim"
            faults.append(f"{name} has {found}. Install the same wheel or commit on every node, and restart Ray there.")
    raise_together(list(dict.fromkeys(faults)))
