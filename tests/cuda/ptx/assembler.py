"""Turns a kernel's PTX into the `Program` of machine.h. What it does not know is an error."""

import re
from collections import ChainMap

SPACES = ["global", "shared", "local", "param", "tables"]  # as in memory.h
_SPECIAL = ["%tid.x", "%ctaid.x", "%nctaid.x"]
_STATIC_SHARED = 1024  # bytes, in a kernel that is given more at its launch
_FUNCTION = re.compile(
    r"^(?:\.visible \.entry|\.func +(?:\(.*?(\w+)(?:\[\d+\])?\))?) *(\w+)\(\n([^)]*)\)\n"
    r"(?:\.\w.*\n)*\{\n((?s:.*?))\n\}\n",
    re.MULTILINE,
)
_TABLE = re.compile(r"^(\.global .*?\])( = .*)?;", re.MULTILINE)
_STATEMENT = re.compile(r"[{}](?=\s)|\$\w+:|[^\s{}][^;]*;")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
_VARIABLE = re.compile(r"\.(\w+) (?:\.align \d+ )?\.[a-z](\d+) ([\w$]+)(?:\[(\d+)\])?")


def cost(opcode):
    """About how many machine instructions one of PTX takes."""
    name, kind = opcode.partition(".")[0], opcode.rpartition(".")[2]
    is_renaming = re.fullmatch(r"cvt\.u\d+\.u\d+|ld\.param.*", opcode)
    if name in ("mov", "cvta", "abs", "neg") or is_renaming:
        return 0
    if name in ("div", "rem", "sqrt", "rcp") and "approx" not in opcode:
        return {"f32": 9, "f64": 16, "s64": 70, "u64": 70}.get(kind, 18)
    if kind in ("s64", "u64", "b64") and name not in ("ld", "st"):
        return 3 if name in ("mul", "mad") else 2
    return 1


def is_double(opcode):
    """Whether it needs the unit for double precision."""
    return "f64" in opcode and not re.match(r"(mov|ld|st|selp|abs|neg|copysign)\.", opcode)


class Assembler:
    def __init__(self, ptx):
        self.ptx = re.sub(r"//.*", "", ptx.rstrip("\0")) + "\n"
        self.functions = {found[2]: found for found in _FUNCTION.finditer(self.ptx)}
        self.registers, self.constants = len(_SPECIAL), {}
        self.sizes, self.tables = dict.fromkeys(SPACES, 0), bytearray()
        self.code, self.labels, self.calls = [], {}, 0

        scope = ChainMap({name: i for i, name in enumerate(_SPECIAL)})
        for declaration, data in _TABLE.findall(self.ptx):
            start, values = self.declare(declaration, scope, "tables"), re.findall(r"\d+", data)
            self.tables += bytes(start - len(self.tables)) + bytes(map(int, values))
        self.tables += bytes(self.sizes["tables"] - len(self.tables))
        for declaration in re.findall(r"^\.shared .*", self.ptx, re.MULTILINE):
            self.declare(declaration, scope, "shared")
        self.declare(self.functions["kernel"][3], scope, "param")
        # What the launch gives comes last, after room for what the body may still declare.
        for name in re.findall(r"^\.extern \.shared .* ([\w$]+)\[\]", self.ptx, re.MULTILINE):
            scope[name] = self.constant(_STATIC_SHARED)
        self.body(self.functions["kernel"], scope, 0)
        if ".extern .shared" in self.ptx:
            assert self.sizes["shared"] <= _STATIC_SHARED
            self.sizes["shared"] = _STATIC_SHARED

    def program(self):
        words = [self.registers, *[self.sizes[space] for space in ("shared", "local", "param")]]
        words += [len(self.constants), *[n for b, i in self.constants.items() for n in (i, b)]]
        words += [len(self.tables), *self.tables]
        for *start, number, space, size, operands in self.code:
            words += [
                *start,
                self.labels.get(number, number),
                space,
                size,
                len(operands),
                *operands,
            ]
        return " ".join(map(str, words)).encode()

    def declare(self, text, scope, space):
        """A variable's name stands for its address."""
        _, bits, name, count = _VARIABLE.search(text).groups()
        start = -(-self.sizes[space] // 16) * 16
        self.sizes[space] = start + int(bits) // 8 * int(count or 1)
        scope[name] = self.constant(start | (space != "shared") * SPACES.index(space) << 60)
        return start

    def new(self):
        self.registers += 1
        return self.registers - 1

    def constant(self, bits):
        if (bits := bits % 2**64) not in self.constants:
            self.constants[bits] = self.new()
        return self.constants[bits]

    def operand(self, text, scope):
        if text in scope:
            return scope[text]
        if text == "_":
            return self.new()
        if text[:2] in ("0f", "0d"):
            return self.constant(int(text[2:], 16))
        return self.constant(int(text.rstrip("U"), 0))

    def body(self, function, scope, call):
        """A call is written out in full, under a number that keeps its labels apart."""
        scope, position = scope.new_child(), function.start(4)
        self.line = self.ptx.count("\n", 0, position) + 1
        for found in _STATEMENT.finditer(self.ptx, position, function.end(4) + 1):
            self.line += self.ptx.count("\n", position, found.start())
            position, text = found.start(), " ".join(found[0].rstrip(";").split())
            if text in ("{", "}"):
                scope = scope.new_child() if text == "{" else scope.parents
            elif text.endswith(":"):
                self.labels[call, text[:-1]] = len(self.code)
            elif text.startswith(".reg"):
                for name, count in re.findall(r"([%\w]+)(?:<(\d+)>)?(?:,|$)", text):
                    for each in [f"{name}{i}" for i in range(int(count))] if count else [name]:
                        scope[each] = self.new()
            elif text.startswith((".shared", ".local", ".param")):
                self.declare(text, scope, "shared" if text.startswith(".shared") else "local")
            elif not text.startswith(".pragma"):
                self.statement(text, scope, call)
        self.labels[call, "end"] = len(self.code)

    def statement(self, text, scope, call):
        negated, guard, opcode, rest = re.fullmatch(r"(?:@(!?)(\S+) )?(\S+) ?(.*)", text).groups()
        self.guard, self.cost = 0, (0, 0)
        if negated:
            self.emit("xor.u32", opposite := self.new(), scope[guard], self.constant(1))
        self.guard = opposite if negated else scope[guard] if guard else 0
        self.cost = cost(opcode), int(is_double(opcode))
        name, texts = opcode.partition(".")[0], _OPERAND.findall(rest)
        if name == "call" and "__assertfail" in rest:
            self.emit("trap")
        elif name == "call":
            result, callee, given = re.fullmatch(r"\((\w+)\), (\w+), \( (.*) \)", rest).groups()
            function, line, self.calls = self.functions[callee], self.line, self.calls + 1
            names = [function[1], *re.findall(r"\w+_param_\d+", function[3])]
            bound = zip(names, [result, *given.split(", ")], strict=True)
            self.body(function, scope.new_child({a: scope[b] for a, b in bound}), self.calls)
            self.line = line
        elif name == "bra" or (name == "ret" and call):
            self.emit("bra", number=(call, texts[0] if texts else "end"))
        elif name in ("ld", "st"):
            self.access(opcode, *(texts if name == "st" else texts[::-1]), scope)
        elif "{" in rest:
            self.pack(opcode, texts, scope)
        else:
            self.compute(opcode, [self.operand(x.partition("|")[0], scope) for x in texts])

    def emit(self, name, *operands, number=0, space=0, size=0):
        """The first instruction of a statement bears its cost."""
        self.code.append((name, self.line, self.guard, *self.cost, number, space, size, operands))
        self.cost = 0, 0

    def access(self, opcode, address, values, scope):
        name, *modifiers, kind = opcode.split(".")
        if {*modifiers} - {*SPACES, "nc", "cs", "v2", "v4"}:
            raise NotImplementedError(opcode)
        base, _, offset = address[1:-1].partition("+")
        operands = [self.operand(x, scope) for x in (base, *_OPERAND.findall(values.strip("{}")))]
        # All other addresses bear their space already.
        space, size = SPACES.index("shared") * ("shared" in modifiers), int(kind[1:]) // 8
        self.emit(name, *operands, number=int(offset or 0), space=space, size=size)
        if name == "ld" and kind[0] == "s":
            self.emit(f"cvt.u64.{kind}", operands[1], operands[1])

    def pack(self, opcode, texts, scope):
        """Between a register and its equal pieces."""
        splits = texts[0].startswith("{")
        whole, pieces = texts[::-1] if splits else texts
        pieces = [self.operand(x, scope) for x in _OPERAND.findall(pieces.strip("{}"))]
        whole, size = self.operand(whole, scope), int(opcode.removeprefix("mov.b")) // len(pieces)
        if not splits:
            self.emit("mov.u64", whole, self.constant(0))
        for i, piece in enumerate(pieces):
            field = self.constant(i * size), self.constant(size)
            if splits:
                self.emit("bfe.u64", piece, whole, *field)
            else:
                self.emit("bfi.u64", whole, piece, whole, *field)

    def compute(self, opcode, operands):
        name, *modifiers = opcode.split(".")
        if opcode in ("ret", "bar.sync", "shfl.sync.bfly.b32"):
            self.emit(name, *operands)
        elif opcode == "bar.red.or.pred":
            self.emit("any", operands[0], operands[2])
        elif name == "cvta" and "shared" in modifiers:
            self.emit("xor.u64", *operands, self.constant(SPACES.index("shared") << 60))
        elif name == "cvta":
            self.emit("mov.u64", *operands)
        elif opcode in ("mov.pred", "not.pred"):
            self.emit("and.u32" if name == "mov" else "xor.u32", *operands, self.constant(1))
        elif "cc" in modifiers or name in ("addc", "subc", "madc"):
            self.with_carry(name, modifiers, *operands)
        else:
            opcode = re.sub(r"\.b(\d+)$", r".u\1", opcode.replace(".pred", ".u32"))
            opcode = re.sub(r"^(mov|selp)\.f", r"\1.u", opcode)
            self.emit(re.sub(r"^cvt\.s(\d+\.[su])", r"cvt.u\1", opcode), *operands)

    def with_carry(self, name, modifiers, result, *terms):
        """In 64 bits, of which the 33rd is the carry or the borrow."""
        if modifiers[-1] != "u32":
            raise NotImplementedError(name, modifiers)
        if not hasattr(self, "carry"):
            self.carry = self.new()
        total, last = self.new(), self.new()
        if name.startswith("mad"):
            self.emit(f"mul.{modifiers[0]}.u32", total, *terms[:2])
        else:
            self.emit("mov.u32", total, terms[0])
        self.emit("mov.u32", last, terms[-1])
        for term in [last, self.carry] if name.endswith("c") else [last]:
            self.emit("sub.u64" if name.startswith("sub") else "add.u64", total, total, term)
        self.emit("mov.u32", result, total)
        if "cc" in modifiers:
            self.emit("bfe.u64", self.carry, total, self.constant(32), self.constant(1))
