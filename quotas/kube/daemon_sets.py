"""Copies the cluster's DaemonSets now and then, so that a preview can say which ones a taint would lock out."""

import logging

from django.conf import settings

from quotas.kube.client import Cluster, ClusterError
from quotas.kube.formats.daemon_sets import daemon_set_row
from quotas.ledger import daemon_sets

log = logging.getLogger(__name__)


def read_daemon_sets() -> None:
    try:
        with Cluster.connect(settings.KUBECONFIG) as cluster:
            daemon_sets.record([daemon_set_row(item) for item in cluster.items("/apis/apps/v1/daemonsets")])
    except ClusterError as error:
        log.warning("Could not list DaemonSets, so previews of taints may miss some: %s", error)
