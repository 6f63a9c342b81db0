"""What counts as a download. Whatever is not recognised here is taken to send something."""

from __future__ import annotations

import os
import re

LONGEST_REQUEST = 2**16
# CONNECT only opens a tunnel through a proxy. What goes through the tunnel is judged in its turn.
_REQUEST_HEAD = re.compile(rb"(?:GET|HEAD|CONNECT) \S+ HTTP/1\.[01]\r\n(?:[^\r\n]+\r\n)*\r\n")
_ANNOUNCES_MORE = re.compile(rb"\n(?:content-length: *0*[1-9]|transfer-encoding:|upgrade:)", re.IGNORECASE)
_METHOD = re.compile(rb"([A-Z]{3,10}) \S+ HTTP/1\.[01]\r\n")
_HOST = re.compile(rb"\nhost: *([\w.:\[\]-]+)\r\n", re.IGNORECASE)
_DOWNLOAD_OPTIONS = {
    "curl": re.compile(
        r"-[sSLfkgIJO#46]*(?:[oHrmCA].*)?|--(?:silent|show-error|location|fail|insecure|head|header|output|range"
        r"|remote-name|create-dirs|compressed|connect-timeout|max-time|retry[\w-]*|cacert|no-progress-meter)"
    ),
    "wget": re.compile(
        r"-(?:nv|nc|[qcN]*(?:[OPTt].*)?)"
        r"|--(?:quiet|continue|output-document|directory-prefix|header|timeout|tries|no-check-certificate)(?:=.*)?"
    ),
}
_OTHER_SCHEME = re.compile(r"(?!https?:|ftp:)\w+://")


def is_request(message: bytes) -> bool:
    """Whether this is one whole HTTP request that asks for something and carries nothing."""
    return bool(_REQUEST_HEAD.fullmatch(message)) and not _ANNOUNCES_MORE.search(message)


def describe(message: bytes, address: str) -> str:
    method, host = _METHOD.match(message), _HOST.search(message)
    if method is None:
        return f"data to {address}"
    return f"an HTTP {method[1].decode()} to {host[1].decode() if host else address}"


def is_command(words: list[str]) -> bool:
    """Whether this is curl or wget, with no option that could make it send."""
    options = _DOWNLOAD_OPTIONS.get(os.path.basename(words[0]))
    return options is not None and all(
        options.fullmatch(word) if word.startswith("-") else not _OTHER_SCHEME.match(word) for word in words[1:]
    )
