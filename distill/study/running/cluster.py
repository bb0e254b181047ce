"""Hands a study's steps to Ray. Each is a task whose arguments are its inputs' outcomes, so Ray finds the order."""

import os
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import clinsim
from baselines.checkpoints.hub import Checkpoint
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.store import Store
from clinsim.training.device import choose_device
from distill.config import raise_together
from distill.study.running.attempt import Unfinished, attempt
from distill.study.steps.costs import Needs
from distill.study.steps.step import Step

_RETRIES = 3  # after a worker dies; a step that fails by itself is not tried again

Node = dict[str, Any]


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
    tasks, outcomes = {0: ray.remote(_work), 1: ray.remote(max_calls=1)(_work)}, dict[str, Any]()
    for step in steps:
        asked = resources(step.needs(), nodes, bool(gpus))
        inputs = [outcomes[needed.key] for needed in step.inputs if needed.key in outcomes]
        task = tasks[asked["num_gpus"]].options(name=step.title, max_retries=_RETRIES, **asked)
        outcomes[step.key] = task.remote(step, store.root, asked["num_cpus"], bool(asked["num_gpus"]), *inputs)
    waiting = {outcomes[step.key]: step for step in steps}
    try:
        while waiting:
            (ended,), _ = ray.wait(list(waiting))
            yield waiting.pop(ended), _outcome(ended)
    finally:
        for unfinished in waiting:  # a cluster that the caller joined would go on working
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


def _work(step: Step, root: Path, cpus: int, gpu: bool, *inputs: Unfinished | None) -> Unfinished | None:
    if any(inputs):
        return Unfinished()
    torch.set_num_threads(cpus)  # a worker is reused for steps of other sizes
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    return attempt(step, Store(root), choose_device("auto" if gpu else "cpu"))


def _outcome(reference: Any) -> Unfinished | None:
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, OSError):  # a full disk stops the study, as it does without Ray
            raise cause from None
        if isinstance(cause, ray.exceptions.RayError):  # an input's fault, which that input reports
            return Unfinished()
        kind = type(cause or error).__name__
        return Unfinished(failure=f"Ray gave up on it ({kind}). See the cluster's logs; its worker may lack memory.")


def _check_nodes(nodes: Sequence[Node], steps: Sequence[Step], store: Store) -> None:
    files = sorted(
        {str(value.path.absolute()) for step in steps for value in vars(step).values() if isinstance(value, Checkpoint)}
    )

    def look(token: str) -> tuple[bool, list[str], str | None]:
        """Nested, so that it travels by value and can answer from a node that lacks clinsim."""
        from importlib.metadata import distributions

        versions = [found.version for found in distributions(name="clinsim")]
        absent = [file for file in files if not Path(file).exists()]
        return os.access(token, os.R_OK | os.W_OK), absent, versions[0] if versions else None

    # A new file, since a folder of the same name on another disk would not show it.
    with tempfile.NamedTemporaryFile(dir=store.root / "locks", prefix="seen-") as token:
        on_node = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        answers = ray.get(
            [ray.remote(look).options(num_cpus=0, scheduling_strategy=one).remote(token.name) for one in on_node]
        )
    faults = []
    for node, (sees_store, absent, version) in zip(nodes, answers, strict=True):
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
        if version != clinsim.__version__:
            faults.append(f"{name} has clinsim {version or 'not installed'}. Install {clinsim.__version__} there.")
    raise_together(list(dict.fromkeys(faults)))
