"""Writes the structs and constants of the C interface for ctypes: generate_structs.py OUT HEADER...

`memplan_plan_info` becomes `PlanInfo`, and `MEMPLAN_TENSOR` becomes `TENSOR`. A struct that starts
with `struct_size` sets that field itself. A pointer to a handle is a `c_void_p`.
"""

import re
import sys
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast

SCALARS = {
    "size_t": "c_size_t",
    "int32_t": "c_int32",
    "int64_t": "c_int64",
    "uint64_t": "c_uint64",
    "double": "c_double",
}
PROLOGUE = """# Generated from <memplan/c_api.h>.
from ctypes import *

class Sized(Structure):
    def __init__(self, **values):
        super().__init__(sizeof(self), **values)
"""


def parse(header: str) -> Any:
    """The parser takes neither comments nor the preprocessor's lines."""
    code = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif|#[^\n]*", "", header, flags=re.DOTALL)
    typedefs = "".join(f"typedef int {name};" for name in SCALARS if name.endswith("_t"))
    return CParser().parse(typedefs + code)


def class_name(c_name: str) -> str:
    return c_name.removeprefix("memplan_").title().replace("_", "")


class Writer(c_ast.NodeVisitor):  # type: ignore[misc]
    def __init__(self) -> None:
        self.lines = [PROLOGUE]
        self._types = {**SCALARS, "char": "c_char"}

    def _ctype(self, node: Any) -> str | None:
        """None for void, and for a struct that the header leaves opaque."""
        if isinstance(node, c_ast.PtrDecl):
            target = self._ctype(node.type)
            return {None: "c_void_p", "c_char": "c_char_p"}.get(target, f"POINTER({target})")
        if isinstance(node, c_ast.FuncDecl):
            parts = [self._ctype(each.type) for each in (node, *node.args.params)]
            return f"CFUNCTYPE({', '.join(map(str, parts))})"
        is_struct = isinstance(node.type, c_ast.Struct)
        return self._types.get(node.type.name if is_struct else node.type.names[0])

    def visit_Typedef(self, node: Any) -> None:
        if isinstance(node.type, c_ast.PtrDecl):  # To a function.
            self._types[node.name] = class_name(node.name)
            self.lines.append(f"{class_name(node.name)} = {self._ctype(node.type.type)}")
        self.generic_visit(node)

    def visit_Struct(self, node: Any) -> None:
        if node.decls is None:
            return
        name = self._types[node.name] = class_name(node.name)
        base = "Sized" if node.decls[0].name == "struct_size" else "Structure"
        fields = ", ".join(f"({each.name!r}, {self._ctype(each.type)})" for each in node.decls)
        # In two steps, since a struct may point to its own kind.
        self.lines += [f"class {name}({base}): pass", f"{name}._fields_ = [{fields}]"]

    def visit_Enum(self, node: Any) -> None:
        value = -1
        for each in node.values.enumerators:
            value = value + 1 if each.value is None else int(each.value.value)
            self.lines.append(f"{each.name.removeprefix('MEMPLAN_')} = {value}")


if __name__ == "__main__":
    writer = Writer()
    writer.visit(parse("".join(Path(header).read_text() for header in sys.argv[2:])))
    Path(sys.argv[1]).write_text("\n".join(writer.lines) + "\n")
