"""Logs go to standard error: as text for a person at a terminal, else as a JSON object a line."""

import json
import logging
import sys
from datetime import UTC, datetime


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.processName,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_formatter() -> logging.Formatter:
    if sys.stderr.isatty():
        return logging.Formatter("%(asctime)s %(levelname)s %(processName)s: %(message)s")
    return JsonFormatter()


def set_up_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(log_formatter())
    logging.basicConfig(handlers=[handler])
