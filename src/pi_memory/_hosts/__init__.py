"""The coding agents that we serve: one file a host, each behind the `Host` protocol in base.py."""

from pi_memory._hosts.base import Host
from pi_memory._hosts.pi import Pi

PI: Host = Pi()
