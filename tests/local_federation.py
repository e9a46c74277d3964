"""A federation in one process: the real apps and SecAgg+, without Flower's transport."""

from flwr.app import Context, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.supercore.task_identity import TaskIdentity

from cotd.federated.aggregation import Federation
from cotd.federated.client_app import build_client_app
from cotd.federated.site import Site


def make_context(node_id):
    return Context(run_id=1, node_id=node_id, node_config={}, state=RecordDict(), run_config={})


class LocalGrid:
    """`log` has each request and its reply. Sites in `silent` never reply."""

    def __init__(self, sites):
        self.apps = {
            key: (build_client_app(site), make_context(key)) for key, site in sites.items()
        }
        self.log, self.replies, self.silent = [], {}, set()

    def push_messages(self, messages):
        TaskIdentity.run_id = TaskIdentity.task_id = 1
        for message in messages:
            node_id, message_id = message.metadata.dst_node_id, str(len(self.log))
            message.metadata.__dict__["_message_id"] = message_id
            self.log.append([message, None])
            if node_id not in self.silent:
                app, context = self.apps[node_id]
                TaskIdentity.node_id = node_id
                reply = app(message_from_proto(message_to_proto(message)), context)
                TaskIdentity.node_id = 1
                self.replies[message_id] = message_from_proto(message_to_proto(reply))
                self.log[-1][1] = reply
            yield message_id

    def pull_messages(self, message_ids):
        return [self.replies.pop(key) for key in message_ids if key in self.replies]


def build_federation(cohorts, task=None, timeout=60):
    """`cohorts` maps each site's name to its records."""
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    names = dict(enumerate(cohorts, 10))
    grid = LocalGrid({key: Site(cohorts[name], task) for key, name in names.items()})
    return Federation(grid, make_context(1), names, timeout, report=lambda line: None)
