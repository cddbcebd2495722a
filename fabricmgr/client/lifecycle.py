"""Onboarding, adoption, maintenance, usage and recovery."""

from fabricmgr.client.operations import Operations


class Lifecycle(Operations):
    pass
