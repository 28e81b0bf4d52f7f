"""As much of S3 as a sweep folder needs, in memory and on loopback, behind keys that are limited to one prefix."""

import threading
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree

BUCKET, PREFIX = "lab", "ann/"
ROOT = f"s3://{BUCKET}/{PREFIX}study"


def error(status, code, more=""):
    return status, f"<Error><Code>{code}</Code><Message>{code}</Message>{more}</Error>".encode()


class Bucket:
    def __init__(self):
        self.objects = {}
        self.intercept = lambda method, key, body: None
        """May return a status and a body to answer with instead."""

    def answer(self, method, target, headers, body):
        address = urlsplit(target)
        name, _, key = unquote(address.path).lstrip("/").partition("/")
        query = dict(parse_qsl(address.query, keep_blank_values=True))
        if name != BUCKET:
            return error(404, "NoSuchBucket")
        if "delete" in query:
            for element in ElementTree.fromstring(body).iterfind(".//{*}Key"):
                self.objects.pop(element.text, None)
            return 200, b"<DeleteResult/>"
        if not (key or query.get("prefix", "")).startswith(PREFIX):
            return error(403, "AccessDenied")
        return self.intercept(method, key, body) or (
            self._object(method, key, headers, body) if key else self._list(query["prefix"], query.get("delimiter"))
        )

    def _object(self, method, key, headers, body):
        if method == "PUT":
            if "If-None-Match" in headers and key in self.objects:
                return error(412, "PreconditionFailed", "<Condition>If-None-Match</Condition>")
            original = unquote(headers.get("x-amz-copy-source", "")).lstrip("/").removeprefix(f"{BUCKET}/")
            self.objects[key] = self.objects[original] if original else body
            return 200, b"<CopyObjectResult></CopyObjectResult>" if original else b""
        if method == "DELETE":
            self.objects.pop(key, None)
            return 204, b""
        if key not in self.objects:
            return error(404, "NoSuchKey")
        first, _, last = headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        return 200, self.objects[key][int(first) : int(last) + 1 if last else None]

    def _list(self, prefix, delimiter):
        entries = set()
        for key, content in list(self.objects.items()):
            if not key.startswith(prefix):
                continue
            child, slash, _ = key.removeprefix(prefix).partition("/")
            if delimiter and slash:
                entries.add(f"<CommonPrefixes><Prefix>{prefix}{child}/</Prefix></CommonPrefixes>")
            else:
                entries.add(f"<Contents><Key>{key}</Key><Size>{len(content)}</Size></Contents>")
        listing = f"<KeyCount>{len(entries)}</KeyCount>{''.join(sorted(entries))}"
        return 200, f"<ListBucketResult>{listing}</ListBucketResult>".encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.server.bucket.answer(self.command, self.path, self.headers, sent)
        self.send_response_only(status)
        for name, value in {
            "Content-Length": len(body),
            "Last-Modified": formatdate(usegmt=True),
            "ETag": '"0"',
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond


@contextmanager
def serve(monkeypatch):
    """Yields an empty `Bucket`, to which this process's S3 requests go."""
    from s3fs import S3FileSystem

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bucket = Bucket()
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        S3FileSystem.clear_instance_cache()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.bucket
        finally:
            server.shutdown()
            S3FileSystem.clear_instance_cache()
