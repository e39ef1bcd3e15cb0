"""Write what users of this version would have stored: `python -m tests.stored.write 2.zip`."""

import io
import sys
import zipfile

import torch

from . import contents, programs


def saved(save, value):
    buffer = io.BytesIO()
    save(value, buffer)
    return buffer.getvalue()


def exported(module, given):
    # A loss's op records whether its input is being trained.
    given = given | {"x": given["x"].clone().requires_grad_()}
    program = torch.export.export(module, (given,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names the writer's folders
    return saved(torch.export.save, program)


def files():
    torch.manual_seed(0)
    given, outcomes, modules = contents.inputs(), {}, {}
    for name, (build, _) in (contents.LAYERS | contents.LOSSES).items():
        layer = build()
        for edited in contents.EDITED.get(name, ()):
            value = getattr(layer, edited).data
            value.sub_(torch.rand_like(value) / 4)
        yield f"{name}.pickle", saved(torch.save, layer)
        yield f"{name}.state", saved(torch.save, layer.state_dict())
        modules[name] = contents.Called(name, layer)
    modules |= {function.__name__: programs.Program(function) for function in programs.ALL}
    for name, module in modules.items():
        yield f"{name}.pt2", exported(module, given)
        outcomes[name] = contents.outcome(module, given)
    yield "outcomes.pt", saved(torch.save, (given, outcomes))
    schemas = [str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("safefft::")]
    yield "schemas.txt", "\n".join(sorted(schemas))


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_LZMA) as archive:
        for name, data in files():
            archive.writestr(name, data)
