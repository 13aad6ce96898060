"""One format for Django's, Celery's and gunicorn's logs."""

import logging

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

from portal.environment import text


def wants_json() -> bool:
    return text("LOG_FORMAT", "text", "(?i)text|json", "text or json").lower() == "json"


def json_formatter() -> logging.Formatter:
    logging.captureWarnings(True)  # otherwise they would be the only lines of plain text
    cluster = text("CLUSTER_NAME")
    return JsonFormatter(
        ["levelname", "name", "message", "process"],
        timestamp="time",
        rename_fields={"levelname": "level", "name": "logger", "exc_info": "exception"},
        static_fields={"cluster": cluster} if cluster else {},
        # Django attaches the request, whose address may hold a sign-in code, and Celery a copy of the traceback.
        reserved_attrs=[*RESERVED_ATTRS, "request", "data"],
    )
