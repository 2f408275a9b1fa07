"""Compiles a model, and holds the folder to stock ONNX Runtime's answers."""

import memplan
from support.serving import assert_same, stock


def compile_and_compare(ws, model, requests, **options):
    """Returns the bill and the session."""
    folder = ws.folder / "compiled"
    bill = memplan.compile(ws.write(model), folder, threads=1, **options)
    session, reference = memplan.Session(folder, threads=1), stock(ws.model)
    for feeds in requests:
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    return bill, session


def memory_for(ws, model, share, **options):
    """A --memory that leaves the model that share of the arena and scratch that it would take."""
    bill = memplan.compile(ws.write(model), ws.folder / "whole", threads=1, **options)
    return bill.total_bytes - int((bill.arena_bytes + bill.scratch_bytes) * (1 - share))
