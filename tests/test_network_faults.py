"""A closed port, a TLS fault and a hang read differently, whoever calls out."""

import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest
import requests
import trustme

from quotas.doctor import own
from quotas.load import prometheus
from quotas.notifications import senders
from quotas.sandbox.processes import HOST, free_port
from tests.notifications.servers import silent_server

MESSAGE = senders.Message("1", "Subject", "Body")


@contextmanager
def serving(answer):
    def serve():
        with suppress(OSError), server.accept()[0] as link:
            answer(link)

    with silent_server() as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


def untrusted(link):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert(HOST).configure_cert(context)
    context.wrap_socket(link, server_side=True).close()


def plain(link):
    link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    link.shutdown(socket.SHUT_WR)
    while link.recv(4096):
        pass


def by_doctor(port, settings, patch, timeout):
    patch.setattr(own, "TIMEOUT_SECONDS", timeout)
    return next(own.extender(f"https://me:hunter2@{HOST}:{port}")).text


def by_prometheus(port, settings, patch, timeout):
    settings.PROMETHEUS_URL = f"https://me:hunter2@{HOST}:{port}"
    patch.setattr(prometheus, "CONNECT_TIMEOUT", timeout)
    with pytest.raises(prometheus.UnreachableError) as caught, requests.Session() as session:
        prometheus.evaluate(session, "up", timeout)
    return str(caught.value)


def by_destination(port, settings, patch, timeout):
    patch.setattr(senders, "TIMEOUT", timeout)
    with pytest.raises(senders.SendError) as caught:
        senders.send_to_service(f"jsons://{HOST}:{port}/hunter2", MESSAGE)
    return str(caught.value)


def by_mail(port, settings, patch, timeout):
    settings.EMAIL_HOST, settings.EMAIL_PORT, settings.EMAIL_USE_SSL, settings.EMAIL_TIMEOUT = HOST, port, True, timeout
    with pytest.raises(senders.SendError) as caught:
        senders.send_mail("me@example.org", MESSAGE)
    return str(caught.value)


@pytest.mark.parametrize("call", [by_doctor, by_prometheus, by_destination, by_mail])
def test_each_fault_is_named(settings, monkeypatch, call):
    said = {"refused the connection": call(free_port(), settings, monkeypatch, 20)}
    for cause, answer in (("certificate that is not trusted", untrusted), ("failed the TLS handshake", plain)):
        with serving(answer) as port:
            said[cause] = call(port, settings, monkeypatch, 20)
    with silent_server() as server:
        said["did not answer in time"] = call(server.getsockname()[1], settings, monkeypatch, 0.1)
    assert [text for cause, text in said.items() if cause not in text or "hunter2" in text] == []
