"""Holds a cluster of several nodes on loopback, and changes it as its standard input says."""

import json
import os
import sys

from orchestrator.execution.cluster import private_environment

# Unlike `ray.init`, such a cluster sends one usage report even when they are off.
os.environ["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:9/"

with private_environment() as private_home, private_home:
    import ray
    from ray.cluster_utils import Cluster
    from ray.core.generated import autoscaler_pb2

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
            elif verb == "declare":  # as an autoscaler does
                config = autoscaler_pb2.ClusterConfig(node_group_configs=argument)
                cluster.head_node.get_gcs_client().internal_kv_put(
                    ray._raylet.GCS_AUTOSCALER_CLUSTER_CONFIG_KEY.encode(),
                    config.SerializeToString(),
                    True,
                    ray._raylet.GCS_AUTOSCALER_STATE_NAMESPACE.encode(),
                )
            print(json.dumps(answer), flush=True)
    finally:
        cluster.shutdown()
