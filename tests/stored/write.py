"""Write what users of this version would have stored: `python -m tests.stored.write 2.zip`."""

import io
import sys
import zipfile

import torch

from . import contents


def saved(save, value):
    buffer = io.BytesIO()
    save(value, buffer)
    return buffer.getvalue()


def files():
    torch.manual_seed(0)
    given, outcomes = contents.inputs(), {}
    for name, (build, _) in (contents.LAYERS | contents.LOSSES).items():
        layer = build()
        yield f"{name}.pickle", saved(torch.save, layer)
        yield f"{name}.state", saved(torch.save, layer.state_dict())
        outcomes[name] = contents.layer_outcome(name, layer, given)
    for name, build in contents.PROGRAMS.items():
        program = torch.export.export(build(), (given,))
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names the writer's folders
        yield f"{name}.pt2", saved(torch.export.save, program)
        outcomes[name] = contents.outcome(program.module(), given)
    yield "outcomes.pt", saved(torch.save, (given, outcomes))
    schemas = [str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("safefft::")]
    yield "schemas.txt", "\n".join(sorted(schemas))


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_LZMA) as archive:
        for name, data in files():
            archive.writestr(name, data)
