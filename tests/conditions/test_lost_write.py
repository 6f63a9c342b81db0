"""A write may give way to a new tensor only where nothing else can read it."""

import pytest

from gradrepair.analysis import project
from gradrepair.model import FaultKind
from write_patches import network, refusal

MADE = "h = torch.sigmoid(self.fc(x))"
SPELLED_OUT = ("- h += x", "+ h = h + x")


def between(before, after, **options):
    return refusal(network(MADE, *before, *SPELLED_OUT, *after, "return self.out(h)", **options))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([], []),
        (["g = h * 2"], ["print(g)"]),
        (["g = h.clone()"], ["print(g)"]),
        (["g = h.t()", "print(g)"], []),
        (["g = h"], ["g = h * 2", "print(g)"]),
        (["g = h"], ["print(g.shape, len(g), g.size(0), torch.zeros_like(g), x.type_as(g), g is None)"]),
        (["g = self.fc(h)"], ["print(g)"]),
        (["g = torch.einsum('ij,jk->ik', h, x)"], ["print(g)"]),
        (["g = h[h > 0]"], ["print(g)"]),
        (["g = h.mean().item()"], ["print(g)"]),
        (["h, g = h.chunk(2)"], ["print(g)"]),
        (["if self.training:", "    g = h", "    return g"], []),
        (["parts = [h]", "whole = torch.cat(parts)"], ["print(whole)"]),
        (["squares = [g * g for g in (h, x)]"], ["print(squares)"]),
    ],
)
def test_holds_where_nothing_else_reads_it(before, after):
    assert between(before, after) == ""


@pytest.mark.parametrize(
    ("before", "after", "reader"),
    [
        (["g = h"], ["if self.verbose:", "    print(g)"], "`g`"),
        (["g = h.view(-1)[:2]"], ["print(g)"], "`g`"),
        (["g = torch.einsum('ij->ji', h)"], ["print(g)"], "`g`"),
        (["g = h.detach().numpy()"], ["print(g.mean())"], "`g`"),
        (["g = torch.some_new_operation(h)"], ["print(g)"], "`g`"),
        (["g = h.some_new_method()"], ["print(g)"], "`g`"),
        (["g = h.float().contiguous()"], ["print(g)"], "`g`"),
        (["g = F.dropout(h, 0.1, self.training)"], ["print(g)"], "`g`"),
        (["g = h if self.skip else x"], ["print(g)"], "`g`"),
        (["g = {'h': h}"], ["print(g['h'])"], "`g`"),
        (["g = {}", "g['h'] = h"], ["print(g)"], "`g`"),
        (["g = ()", "if self.keep:", "    g = g + (h,)"], ["print(g)"], "`g`"),
        (["g = []", "g += [h]"], ["print(g)"], "`g`"),
        (["g = [each.detach() for each in (h, x)]"], ["print(g)"], "`g`"),
        (["g = h", "h, rest = h.chunk(2)"], ["print(g)"], "`g`"),
        (["g = h"], ["try:", "    g = self.risky()", "except ValueError:", "    print(g)"], "`g`"),
        (["g = h", "show = lambda: print(g)"], ["show()"], "`g`"),
        (["if not self.training:", "    self.last = h"], [], "attribute `last`"),
        (["self.seen.append(h.detach())"], [], "attribute `seen`"),
        (["setattr(self, 'last', h)"], [], "attribute `last`"),
        (["LOG.append(h)"], [], "`LOG`"),
        (["yield h"], [], "yielded"),
    ],
)
def test_is_refused_where_another_holder_may_read_it(before, after, reader):
    reason = between(before, after, use=["LOG = []", "model(torch.randn(4, 4))"])
    assert "no longer writes into `h`" in reason
    assert reader in reason


def test_the_refusal_names_both_places():
    assert between(["g = h"], ["print(g)"]) == (
        "train.py:9 no longer writes into `h`, and `g` may still read that tensor at train.py:10"
    )


def test_the_next_pass_of_a_loop_may_read_it():
    body = [MADE, "first = h", "for _ in range(3):", "    print(first)", "    - h += x", "    + h = h + x"]
    assert "`first`" in refusal(network(*body))


@pytest.mark.parametrize(
    ("line", "holds"), [("y = x.mul{}(2) + 1", True), ("y = x.mul{}(2) + x", False), ("y = x.t() + x.mul{}(2)", False)]
)
def test_the_rest_of_the_statement_may_read_it(line, holds):
    source = network("x = self.fc(x)", "- " + line.format("_"), "+ " + line.format(""), "return y")
    assert (refusal(source) == "") == holds


def test_a_result_that_is_given_back_to_the_variable_may_be_read():
    assert refusal(network(MADE, "- y = h.relu_() + h", "+ h = h.relu()", "+ y = h + h", "return y")) == ""


def test_a_write_that_is_only_deleted_is_missed():
    assert "`h`" in refusal(network(MADE, "if not self.training:", "    pass", "    - h.clamp_(max=1)", "return h"))


@pytest.mark.parametrize(
    ("use", "holds"),
    [
        (["model(torch.randn(4, 4))"], True),
        (["taps = []", "model(torch.randn(4, 4), taps)"], True),
        (["taps = []", "model(torch.randn(4, 4), taps=taps)", "print(taps)"], False),
        (["def evaluate(net):", "    taps = []", "    net(X, taps)", "    return taps", "evaluate(model)"], False),
        (["def never_called(net, taps):", "    net(X, taps)"], False),
    ],
)
def test_a_list_of_the_caller_may_hold_it(use, holds):
    reason = between(["if taps is not None:", "    taps.append(h)"], [], signature="x, taps=None", use=use)
    assert (reason == "") == holds


SHIFT = "def shift(t):\n    - t += 1\n    + t = t + 1\n    return t\n"


@pytest.mark.parametrize(
    ("use", "holds"),
    [
        ("a = torch.ones(2)\na = shift(a)\nprint(a)", True),
        ("a = torch.ones(2)\nb = shift(a * 2)\nprint(a)", True),
        ("for a in torch.utils.data.DataLoader(data):\n    print(shift(a))", True),
        ("a = torch.ones(2)\nshift(a)\nprint(a)", False),
        ("a = torch.ones(2)\nfor _ in range(2):\n    print(shift(a))", False),
        ("data = torch.ones(9)\nfor i in range(2):\n    print(shift(data[i:]))", False),
        ("def outer(a):\n    return shift(a)\nb = torch.ones(2)\nouter(b)\nprint(b)", False),
        ("a = torch.ones(2)\ntorch.utils.checkpoint.checkpoint(shift, a)\nprint(a)", False),
        ("layer.register_forward_hook(shift)", False),
        ("", False),
    ],
)
def test_each_caller_is_asked(use, holds):
    assert (refusal(SHIFT + use) == "") == holds


def test_a_caller_in_another_file_is_asked():
    others = {"predict.py": "from train import shift as bump\na = torch.ones(2)\nbump(a)\nprint(a)"}
    assert "`a` may still read that tensor at predict.py:5" in refusal(SHIFT + "shift(torch.ones(2))", others=others)


def test_a_project_too_large_to_search_is_no_evidence(monkeypatch):
    monkeypatch.setattr(project, "MOST_CHARACTERS", 10)
    assert "a caller of `shift`" in refusal(SHIFT + "shift(torch.ones(2))")


def test_two_parameters_may_be_one_tensor():
    source = "def mix(a, b):\n    - a += 1\n    + a = a + 1\n    return a * b\nh = torch.ones(2)\nmix(h, {})"
    assert refusal(source.format("h * 2")) == ""
    assert refusal(source.format("h")) != ""


@pytest.mark.parametrize(
    ("layer", "holds"),
    [
        ("nn.Linear(4, 4)", True),
        ("nn.Sequential(nn.Dropout(), nn.Linear(4, 4), nn.ReLU(inplace=True))", True),
        ("nn.Dropout()", False),
        ("nn.Linear(4, 4) if WIDE else nn.Identity()", False),
        ("nn.Sequential(*[nn.Linear(4, 4) for _ in range(DEPTH)])", False),
        ("nn.Sequential()", False),
        ("some_package.Block()", False),
    ],
)
def test_a_layer_may_return_its_input(layer, holds):
    body = ["x = self.fc(x)", "h = self.path(x)", "- h *= 2", "+ h = h * 2", "return h + x"]
    assert (refusal(network(*body, init=["import some_package", f"self.path = {layer}"])) == "") == holds


@pytest.mark.parametrize(
    ("hook", "holds"),
    [
        ("model.fc.register_forward_hook(lambda m, i, o: kept.append(o.detach()))", False),
        ("for m in model.modules():\n    m.register_forward_hook(lambda m, i, o: kept.append(o))", False),
        ("model.fc.register_forward_hook(lambda m, i, o: kept.append(o.clone()))", True),
        ("model.out.register_forward_hook(lambda m, i, o: kept.append(o))", True),
    ],
)
def test_a_forward_hook_may_keep_it(hook, holds):
    source = network("h = self.fc(x)", *SPELLED_OUT, "return self.out(h)", use=["kept = []", hook, "model(X)"])
    assert (refusal(source) == "") == holds


@pytest.mark.parametrize(
    ("use", "holds"), [("model(X)", True), ("old = model.state\nmodel(X)\nprint(old - model.state)", False)]
)
def test_an_attribute_may_have_a_second_holder_anywhere(use, holds):
    body = ["- self.state += x", "+ self.state = self.state + x", "return self.out(self.state)"]
    assert (refusal(network(*body, init=["self.state = torch.zeros(4)"], use=[use])) == "") == holds


def test_the_elements_of_a_list_are_its_own():
    source = "rows = [torch.ones(2)]\nfor row in rows:\n    - row *= 2\n    + row = row * 2\nprint(rows)"
    assert "`rows`" in refusal(source)


FLAG = ("- self.act = nn.ReLU(inplace=True)", "+ self.act = nn.ReLU(inplace=False)")


@pytest.mark.parametrize(
    ("body", "holds"),
    [
        (["return self.act(self.fc(x))"], True),
        (["h = self.fc(x)", "h = self.act(h)", "return h"], True),
        (["h = self.fc(x)", "- self.act(h)", "+ h = self.act(h)", "return h"], True),
        (["h = self.fc(x)", "return self.act(h) + h"], False),
        (["h = self.fc(x)", "if not self.training:", "    self.act(h)", "return h"], False),
    ],
)
def test_every_call_of_a_layer_loses_its_write(body, holds):
    assert (refusal(network(*body, init=FLAG), kind=FaultKind.INPLACE_MODULE) == "") == holds


@pytest.mark.parametrize(("first", "holds"), [("nn.Linear(4, 4)", True), ("nn.Dropout()", False)])
def test_a_flag_is_followed_through_a_factory_and_a_list(first, holds):
    source = f"""
        def block(inplace):
            layers = []
            for _ in range(2):
                layers += [{first}, nn.ReLU(inplace=inplace)]
            return nn.Sequential(*layers)
        - model = block(True)
        + model = block(False)
        x = torch.ones(4)
        print(model(x) + x)
    """
    assert (refusal(source, kind=FaultKind.INPLACE_MODULE) == "") == holds


def test_a_flag_that_is_set_from_outside_is_followed():
    source = network(
        "h = self.fc(x)",
        "return self.act(h) + h",
        init=["self.act = nn.ReLU()"],
        use=["- model.act.inplace = True", "+ model.act.inplace = False"],
    )
    assert "no longer works in place" in refusal(source, kind=FaultKind.INPLACE_MODULE)


@pytest.mark.parametrize(("other", "holds"), [("h.t()", True), ("h", False)])
def test_a_new_shape_is_seen_by_the_very_same_tensor_alone(other, holds):
    body = [MADE, f"g = {other}", "- h.unsqueeze_(0)", "+ h = h.unsqueeze(0)", "return h, g.shape"]
    assert (refusal(network(*body)) == "") == holds


@pytest.mark.parametrize(
    "layers", ["model.children()", "model._modules.values()", "dict(model.named_children()).values()"]
)
def test_a_layer_may_be_called_as_one_of_its_owner_s_children(layers):
    use = ["def features(x):", f"    for layer in {layers}:", "        x = layer(x)", "        yield x"]
    source = network("return self.act(self.fc(x))", init=FLAG, use=use)
    assert "no longer works in place" in refusal(source, kind=FaultKind.INPLACE_MODULE)


def test_a_cache_or_a_default_may_hold_it():
    cached = "@functools.cache\ndef table():\n    return torch.ones(2)\nt = table()\n- t += 1\n+ t = t + 1"
    assert "the cache of `table`" in refusal(cached)
    assert "the default of `log`" in between(["log.append(h)"], [], signature="x, log=[]")


def test_a_state_dict_may_hold_a_buffer():
    body = ["- self.mean += x", "+ self.mean = self.mean + x"]
    init = ["self.register_buffer('mean', torch.zeros(4))"]
    assert refusal(network(*body, init=init)) == ""
    assert "`mean`" in refusal(network(*body, init=init, use=["best = model.state_dict()"]))


def test_a_custom_function_wants_what_it_saved():
    source = """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.x = x
                return x * x
        h = torch.ones(2)
        y = Square.apply(h)
        - h += 1
        + h = h + 1
    """
    assert refusal(source) == ""


def test_a_method_that_a_library_calls_back_may_lose_its_write():
    source = """
        class Block(nn.Module):
            @renamed("cache")
            def inner(self, h):
                - return h.add_(1)
                + return h.add(1)
            def forward(self, x):
                h = x * 2
                return torch.utils.checkpoint.checkpoint(self.inner, h)
    """
    assert refusal(source) == ""


@pytest.mark.parametrize(
    ("lines", "sharing", "holds"),
    [
        (["g = masks.make(h)"], ("h",), True),
        (["g = masks.make(h)"], ("g", "h"), False),
        (["g = masks.make(h)"], (), False),
        (["g = x", "if self.late:", "    g = masks.make(h)"], ("h",), False),
        (["g = torch.einsum('ij->ji', h)"], ("h",), False),
    ],
)
def test_a_run_may_show_that_an_installed_function_gives_no_view(lines, sharing, holds):
    source = "import masks\n" + network(MADE, *lines, *SPELLED_OUT, "return h, g")
    assert (refusal(source, stack=["h += x"], write_aliases=(sharing,)) == "") == holds


@pytest.mark.parametrize(
    ("returned", "written", "read", "holds"),
    [
        ("(a, b) if self.both else (a,)", "0", "1:", True),
        ("(a,) + (b,)", "0", "1", True),
        ("outputs", "0", "1:", True),
        ("(a, b)", "0", "1:", True),
        ("(a, a.t()) if self.both else (a,)", "0", "1:", False),
        ("(a, b) if self.both else (a,)", "0", "-1", False),
        ("(a, b) if self.both else (a,)", "0", "0:", False),
        ("(a, b) if self.both else (a,)", "0", "1::-1", False),
        ("(b,) + (b * 2, a)", "2", "1:", False),
        ("nothing + (a, b)", "0", ":1", False),
        ("[a, a]", "0", "1:", False),
    ],
)
def test_the_first_element_of_a_tuple_is_told_from_the_rest(returned, written, read, holds):
    source = f"""
        class Block(nn.Module):
            def attend(self, x):
                a, b = x * 2, x * 3
                nothing = ()
                outputs = (a,) + (b,)
                return {returned}
            def forward(self, x):
                results = self.attend(x)
                h = results[{written}]
                - h += 1
                + h = h + 1
                return h, results[{read}]
    """
    assert (refusal(source) == "") == holds


MASKS = """
def sizes(embeds, other=None):
    sized = other if other is not None else embeds
    return sized.shape

def causal(embeds, mask=None):
    return mask if mask is not None else ones(sizes(embeds), device=embeds.device)

def passing(embeds, mask=None):
    sized = embeds if mask is None else mask
    return sized

def handing_on(embeds):
    return passing(embeds=embeds), embeds.shape

def peeking(embeds):
    return locals(), embeds.shape

def compiled(embeds): ...

def replaced(embeds):
    return embeds.shape

replaced = faster(replaced)
"""


@pytest.mark.parametrize(
    ("lines", "holds"),
    [
        (["g = masks.causal(h)"], True),
        (["g = masks.causal(mask=x, embeds=h)"], True),
        (["options = {'embeds': h}", "options['mask'] = x", "g = masks.causal(**options)"], True),
        (["g = masks.causal(x, h)"], False),
        (["g = masks.causal(*x, h)"], False),
        (["options = {'embeds': x, 'mask': h}", "g = masks.causal(**options)"], False),
        (["options = {'embeds': h}", "masks.causal(**options)", "g = options['embeds']"], False),
        *(([f"g = masks.{name}(h)"], False) for name in ("passing", "handing_on", "peeking", "compiled", "replaced")),
        (["g = masks.missing(h)"], False),
    ],
)
def test_an_installed_function_that_only_asks_for_sizes_gives_no_view(lines, holds, tmp_path):
    (tmp_path / "masks.py").write_text(MASKS)
    source = "import masks\n" + network(MADE, *lines, *SPELLED_OUT, "return h, g")
    assert (refusal(source, import_path=(str(tmp_path),)) == "") == holds


SETTER = "def set_fc(self, layer): self.fc = layer"


@pytest.mark.parametrize(
    ("method", "use", "holds"),
    [
        (SETTER, "", True),
        (SETTER, "class Outer:\n    def set_fc(self, new): self.net.set_fc(new)", True),
        (SETTER, "class Outer:\n    def set_fc(self, new): self.net.set_fc(nn.Identity())", False),
        (SETTER, "model.set_fc(nn.Identity())", False),
        (SETTER, "later(model.set_fc)", False),
        (SETTER, "getattr(model, 'set_fc')(nn.Identity())", False),
        (SETTER, "getattr(model, f'set_{part}')(nn.Identity())", False),
        (f"@fc_of.setter\n    {SETTER}", "", False),
        ("def set_fc(self, layer=nn.Identity()): self.fc = layer", "", False),
        ("def on_test_start(self): self.fc = nn.Identity()", "", False),
    ],
)
def test_a_setter_that_nothing_names_replaces_no_layer(method, use, holds):
    source = network("h = self.fc(x)", *SPELLED_OUT, "return h, x", use=["model(torch.ones(4))", use])
    assert (refusal(source.replace("    def forward", f"    {method}\n    def forward")) == "") == holds


@pytest.mark.parametrize(
    ("base", "signature", "holds"),
    [
        ("nn.Module", "x", True),
        ("nn.Module", "x, scale", False),
        ("nn.Module", "x, **options", False),
        ("layers.Checkpointed", "x", False),
    ],
)
def test_a_module_that_refuses_the_keywords_is_not_the_one_called(base, signature, holds):
    modules = (
        f"class Passing({base}):\n    def forward(self, {signature}): return x\n"
        "class Scaling(nn.Module):\n    def forward(self, x, scale): return x * scale\n"
    )
    init = ["self.parts = nn.ModuleList([Scaling(), Passing()])"]
    source = network("h = self.parts[0](x, scale=2)", *SPELLED_OUT, "return h, x", init=init)
    assert (refusal(modules + source) == "") == holds


@pytest.mark.parametrize(
    ("layer", "called", "holds"),
    [
        ("nn.LayerNorm(4)", "self.parts[name]", True),
        ("nn.Identity()", "self.parts[name]", False),
        ("nn.LayerNorm(4)", "self.parts", False),
    ],
)
def test_a_layer_that_is_stored_by_key_is_known_but_its_place_is_not(layer, called, holds):
    init = ["parts = nn.Sequential(nn.Linear(4, 4))", f"parts[name] = {layer}", "self.parts = parts"]
    assert (refusal(network(f"h = {called}(x)", *SPELLED_OUT, "return h, x", init=init)) == "") == holds


@pytest.mark.parametrize(("called", "holds"), [("fc", True), ("drop", False)])
def test_a_pair_from_zip_may_be_unpacked_later(called, holds):
    loop = ["for place, pair in enumerate(zip([self.fc], [nn.Dropout()])):", "    fc, drop = pair"]
    body = [*loop, *(f"    {line}" for line in (f"h = {called}(x)", *SPELLED_OUT)), "return h, x"]
    assert (refusal(network(*body)) == "") == holds


@pytest.mark.parametrize(
    ("use", "holds"),
    [("", True), ("Stem(nn.Identity)", False), ("Stem(**options)", False), ("partial(Stem, make=nn.Identity)", False)],
)
def test_an_option_that_no_caller_passes_stays_none(use, holds):
    stem = (
        "class Stem(nn.Module):\n"
        "    def __init__(self, make=None): self.layer = make() if make else nn.Linear(4, 4)\n"
        "    def forward(self, x): return self.layer(x)\n"
    )
    source = network("h = self.stem(x)", *SPELLED_OUT, "return h, x", init=["self.stem = Stem()", use])
    assert (refusal(stem + source) == "") == holds


@pytest.mark.parametrize(
    ("store", "holds"),
    [
        ("h[mask] = self.token.to(h.dtype)", True),
        ("h[mask] = self.token", False),
        ("h[key] = self.token.to(h.dtype)", False),
    ],
)
def test_a_tensor_copies_what_is_stored_under_a_mask(store, holds):
    assert (
        refusal(network("h = self.fc(x)", "mask = torch.tensor(x)", store, *SPELLED_OUT, "return h")) == ""
    ) == holds


@pytest.mark.parametrize(
    ("inside", "outside", "holds"),
    [
        ("outputs.append(x * 3)", "pass", True),
        ("outputs.append(a.t())", "pass", False),
        ("outputs.insert(0, x)", "pass", False),
        ("outputs.append(x)", "results.reverse()", False),
        ("outputs.append(x)", "del results[0]", False),
    ],
)
def test_the_first_element_of_a_list_that_only_grows_is_told_from_the_rest(inside, outside, holds):
    source = f"""
        class Block(nn.Module):
            def attend(self, x):
                a = x * 2
                outputs = [a]
                {inside}
                return outputs
            def forward(self, x):
                results = self.attend(x)
                {outside}
                h = results[0]
                - h += 1
                + h = h + 1
                return h, results[1:], x
    """
    assert (refusal(source) == "") == holds
