"""Mends two places in which the fake Cloud Storage server differs from the real one."""

import json

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects


def mend_the_emulator(monkeypatch):
    download, read_data = objects.download, server._read_data

    def with_generation(request, response, storage, *args, **kwargs):
        """TensorStore makes its next write of an object depend on this header."""
        download(request, response, storage, *args, **kwargs)
        try:
            about = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        except NotFound:
            return
        response["x-goog-generation"] = about["generation"]

    def binary_parts(handler, query):
        """It parses an upload as an email, which loses a last byte that is a carriage return."""
        kind = handler.headers.get("Content-Type", "")
        if not kind.startswith("multipart/related"):
            return read_data(handler, query)
        boundary = b"--" + kind.partition("boundary=")[2].strip('"').encode()
        _, about, content, _ = server._read_raw_data(handler).split(boundary)
        about, content = (part.partition(b"\n\n")[2][:-1] for part in (about, content))
        return {"meta": json.loads(about), "content": content, "content-type": None}

    monkeypatch.setattr(server, "_read_data", binary_parts)
    monkeypatch.setattr(objects, "download", with_generation)
    for _, methods in server.HANDLERS:
        for method in [method for method, handler in methods.items() if handler is download]:
            monkeypatch.setitem(methods, method, with_generation)
