"""An API server in memory, which a Reflector can follow with no thread and no socket."""

import msgspec

from proxy.cluster.resources import SERVICE_CIDRS, SERVICES, SLICES

_PATHS = {each.kind: each.path for each in (SERVICES, SLICES, SERVICE_CIDRS)}


class MemoryApi:
    """Stands in for the ApiClient. A watch ends once it has caught up."""

    def __init__(self):
        # By kind and key.
        self.documents = {}
        # While true, a watch sends each event twice.
        self.stutters = False
        self._version = self._compacted = 1
        self._events = []

    def put(self, name, document):
        """None deletes the object."""
        old = self.documents.pop(name, None)
        self._version += 1
        subject = document or old
        metadata = {**subject["metadata"], "resourceVersion": str(self._version)}
        subject = {**subject, "metadata": metadata}
        if document:
            self.documents[name] = subject
        verb = "DELETED" if not document else "MODIFIED" if old else "ADDED"
        self._events.append((self._version, _PATHS[name[0]], {"type": verb, "object": subject}))

    def compact(self):
        """Forget the past, so that every watch must start again from a list."""
        self._version = self._compacted = self._version + 1
        self._events = []

    def stream(self, path, query, silence=None):
        if "watch" in query:
            for event in self._since(path, int(query["resourceVersion"])):
                yield (msgspec.json.encode(event) + b"\n") * (2 if self.stutters else 1)
        else:
            items = [each for (kind, _), each in self.documents.items() if _PATHS[kind] == path]
            metadata = {"resourceVersion": str(self._version)}
            yield msgspec.json.encode({"metadata": metadata, "items": items})

    def _since(self, path, seen):
        if seen < self._compacted:
            return [{"type": "ERROR", "object": {"code": 410, "message": "too old"}}]
        return [event for version, of, event in self._events if version > seen and of == path]
