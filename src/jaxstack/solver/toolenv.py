"""The environment for uv and pip-tools: the user's network settings, and none that change a result."""

import os

from jaxstack.host import process
from jaxstack.index.client import Index

_KEPT = ("UV_CACHE_DIR", "UV_HTTP_TIMEOUT", "UV_HTTP_RETRIES", "UV_KEYRING_PROVIDER", "UV_INSECURE_HOST")


def environment(index: Index, **more: str | None) -> dict[str, str]:
    options = index.options
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    own = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INPUT": "1",
        "PIP_CERT": options.cert,
        "PIP_CLIENT_CERT": options.client_cert,
        "PIP_TRUSTED_HOST": " ".join(options.trusted_hosts),
        "UV_NO_CONFIG": "1",
        "UV_NO_WRAP": "1",
        "UV_INSECURE_HOST": " ".join(options.trusted_hosts),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_SYSTEM_CERTS": "1",
        "SSL_CERT_FILE": options.cert,
        "SSL_CLIENT_CERT": options.client_cert,
        "HTTP_PROXY": options.proxy,
        "HTTPS_PROXY": options.proxy,
        **dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [unproxied, "127.0.0.1"]))),
        "GIT_TERMINAL_PROMPT": "0",
        "NO_COLOR": "1",
        **{name: os.environ[name] for name in _KEPT if name in os.environ},
        **more,
    }
    return process.environment_without("UV_", "PIP_") | {name: value for name, value in own.items() if value}
