"""Shared by both servers. Naming this module also stops gunicorn from reading a file in the working directory."""

worker_class = "gthread"
graceful_timeout = 3
loglevel = "warning"
control_socket_disable = True
