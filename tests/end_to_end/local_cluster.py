"""Holds a cluster of several nodes on loopback, and changes it as its standard input says."""

import json
import os
import sys

from orchestrator.execution.cluster import private_environment

# Unlike `ray.init`, such a cluster sends one usage report even when they are off.
os.environ["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:9/"
os.environ["ORCHESTRATOR_LOGICAL_GPUS"] = "1"

with private_environment() as private_home, private_home:
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 1, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    nodes = {cluster.head_node.node_id: cluster.head_node}
    access = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    print(json.dumps(access | {"RAY_ADDRESS": cluster.address}), flush=True)
    try:
        for line in sys.stdin:
            verb, argument = json.loads(line)
            answer = None
            if verb == "add":
                node = cluster.add_node(**argument)
                answer, nodes[node.node_id] = node.node_id, node
            elif verb == "kill":
                cluster.remove_node(nodes.pop(argument), allow_graceful=False)
            print(json.dumps(answer), flush=True)
    finally:
        cluster.shutdown()
