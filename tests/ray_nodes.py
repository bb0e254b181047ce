"""Starts two one-core Ray nodes, prints their address, and stops them when standard input closes."""

import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster = Cluster()
    try:
        shape = {"num_cpus": 1, "object_store_memory": 100_000_000, "include_dashboard": False}
        cluster.add_node(**shape)
        cluster.add_node(**shape, num_gpus=1)  # only declared, so a step that gets it finds no device and uses the CPU
        print(f"address {cluster.address}", flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
