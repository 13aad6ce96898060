"""Throwaway PostgreSQL and Redis servers on loopback."""

from quotas.sandbox.stores import postgres, postgres_server, redis, redis_server

__all__ = ["postgres", "postgres_server", "redis", "redis_server"]
