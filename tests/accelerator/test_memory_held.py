"""How much memory a run holds under the probe, counted in bytes, and that holding so little hides nothing."""

import json

import pytest

from gradrepair.model import Reading
from gradrepair.source import display_diff

# Prints the most bytes that tensors held while `train` ran, on the device and on the host, as the allocators count.
METER = """
    import gc, itertools, json

    def take_peak():
        if DEVICE != "cuda":
            return simulated.take_peak() if DEVICE == "simulated" else 0
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak

    def measure(name, train):
        gc.collect()
        take_peak()
        before = take_peak()
        on_host = DEVICE == "cpu" or name == "not checkpointed"  # the profiler is slow
        with torch.autograd.profiler.profile(on_host, profile_memory=True, use_kineto=True) as profile:
            train()
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"] if on_host else []
        sizes = [event.nbytes() for event in events if event.device_type() == torch.autograd.DeviceType.CPU]
        host = max(itertools.accumulate(sizes), default=0)
        print("peak", json.dumps([name, host if DEVICE == "cpu" else take_peak() - before, host]))
"""
BLOCKS = """
    from torch.utils.checkpoint import checkpoint

    class Block(nn.Module):
        def __init__(self, wide, in_place):
            super().__init__()
            self.up, self.down, self.in_place = nn.Linear(16, wide), nn.Linear(wide, 16), in_place

        def forward(self, x):
            hidden = self.up(x).sigmoid()
            if self.in_place:
                hidden *= 2
            return x + self.down(hidden)

    def checkpointed(block, x):
        return checkpoint(block, x, use_reentrant=False)

    def offloaded(block, x):
        with torch.autograd.graph.save_on_cpu():
            return block(x)

    def train(call=checkpointed, wide=64, depth=4, in_place=False, rows=3072, steps=2):
        losses = []
        blocks = nn.ModuleList(Block(wide, in_place) for _ in range(depth)).to(DEVICE)
        opt = torch.optim.SGD(blocks.parameters(), lr=0.1, foreach=False)
        for step in range(steps):
            x = torch.randn(rows, 16).to(DEVICE) + blocks[0].down.bias
            for block in blocks:
                x = call(block, x)
            loss = x.square().mean()
            losses.append(loss)
            opt.zero_grad()
            loss.backward()
            opt.step()
"""
MODELS = """
    train(depth=2)  # libraries take their work space
    measure("checkpointed", lambda: train(steps=6))
    measure("with a write in each block", lambda: train(in_place=True, depth=8))
    measure("mostly block inputs", lambda: train(wide=4, depth=12))
    measure("reentrant", lambda: train(lambda block, x: checkpoint(block, x, use_reentrant=True)))
    measure("not checkpointed", lambda: train(lambda block, x: block(x)))
    if DEVICE != "cpu":
        measure("offloaded", lambda: train(offloaded, depth=8))
        measure("mostly weights", lambda: train(wide=2048, rows=1, depth=8))
"""
KINDS_OF_RUN = {
    "plain": {"free_graphs": True},
    "frozen, and keeping every graph": {"trace_all_lines": True, "frozen": True},
}


def peaks(lines):
    """By model: the bytes on the device, and on the host."""
    rows = (json.loads(line.removeprefix("peak ")) for line in lines if line.startswith("peak "))
    return {model: (device, host) for model, device, host in rows}


@pytest.mark.slow
def test_the_peak_stays_near_the_programs_own(any_machine):
    program = METER + BLOCKS + MODELS
    own = peaks(any_machine.printed_unobserved(program))
    ours = {kind: peaks(any_machine.printed(program, plan)) for kind, plan in KINDS_OF_RUN.items()}

    ratios = {(kind, model): round(ours[kind][model][0] / own[model][0], 2) for kind in ours for model in own}
    print(any_machine.device, ratios)
    assert len(own) >= 5
    for (kind, model), ratio in ratios.items():
        # The graph that a run keeps from the step before lies in host memory.
        assert ratio <= (2 if any_machine.device == "cpu" and kind != "plain" else 1.5), (kind, model)
    if any_machine.device != "cpu":
        on_device, on_host = ours["plain"]["not checkpointed"]
        assert on_host < on_device / 2  # at most the operands of one operation


def test_a_write_in_each_checkpointed_block_is_repaired(any_machine):
    result = any_machine.repair(BLOCKS + "\n    train(in_place=True, depth=2, rows=256)")

    assert result.proven
    assert result.verdict.error == 0
    assert "+            hidden = hidden * 2" in display_diff(result.workspace)


LARGE = """
    from torch.utils.checkpoint import checkpoint
    net, head = nn.Linear(16, 16).to(DEVICE), nn.Linear(16, 1).to(DEVICE)
    opt = torch.optim.SGD([*net.parameters(), *head.parameters()], lr=0.1)
    scale = torch.ones(2048, 16).to(DEVICE)

    def block(x):
        y = (net(x) * scale).sigmoid()
        pass  # inside
        return head(y)

    for step in range(3):
        loss = CALL.square().mean()
        pass  # after
        opt.zero_grad()
        loss.backward()
        opt.step()
"""
CALLS = {
    "plain": "block(torch.randn(2048, 16).to(DEVICE))",
    "checkpointed": "checkpoint(block, torch.randn(2048, 16).to(DEVICE), use_reentrant=False)",
}
# Where a write stands, the write, and the same effect without one.
WRITES = {
    "seen": ("inside", "y *= 2", "y = y * 2"),
    "unseen": ("inside", "torch.ops.aten.mul_(y, 2)", "y = y * 2"),
    "unseen and silent": ("after", "torch.ops.aten.mul_(scale.data, 2)", "scale = scale * 2"),
    "to a tensor from outside": ("after", "scale[3, 5] += 1", "scale = scale.clone(); scale[3, 5] += 1"),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("call", CALLS)
def test_a_large_tensor_gives_the_exact_reference(machine, call, write):
    place, *spellings = WRITES[write]
    program = LARGE.replace("CALL", CALLS[call])
    # Under a checkpoint, only a block that takes its tensors as arguments keeps the old ones.
    program = program.replace("block(x):", "block(x, scale):").replace(".to(DEVICE)).s", ".to(DEVICE), scale).s")
    program = program.replace(", use_reentrant", ", scale, use_reentrant")

    result = machine.judge(*(program.replace(f"pass  # {place}", line) for line in spellings))

    assert result.verdict.proven, result.verdict
    assert result.verdict.error == 0
    assert result.repairs[0].fault.write.line == machine.line_of(program, f"# {place}")


@pytest.mark.parametrize("write", ["y.data.mul_(2)", "torch.ops.aten.mul_(y.data, 2)"], ids=["seen", "unseen"])
def test_a_silent_write_in_a_checkpointed_block_is_found(machine, write):
    program = LARGE.replace("CALL", CALLS["checkpointed"]).replace("pass  # inside", write)

    (repair,) = machine.explain(program).repairs

    assert repair.fault.silent
    assert repair.fault.write.line == machine.line_of(program, write)


def test_a_write_to_what_a_checkpointed_block_reads_from_outside_is_found(machine):
    program = LARGE.replace("CALL", CALLS["checkpointed"]).replace("pass  # after", "scale[3] += 1")

    (repair,) = machine.explain(program).repairs

    assert repair.fault.write.line == machine.line_of(program, "scale[3] += 1")


def test_a_graph_that_left_the_device_serves_a_second_backward(accelerator):
    twice = LARGE.replace("CALL", CALLS["plain"]).replace("loss.backward()", "loss.backward(); (2 * loss).backward()")

    verdict = accelerator.judge(twice, twice.replace("loss.backward();", "loss.backward(retain_graph=True);")).verdict

    assert verdict.proven
    assert verdict.error == 0


@pytest.mark.parametrize("cast", [False, True], ids=["float32", "autocast"])
def test_a_block_that_runs_again_after_a_step_gives_the_gradients_of_its_first_run(machine, cast):
    program = f"""
    from torch.utils.checkpoint import checkpoint
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh()).to(DEVICE)
    stem = nn.Linear(4, 4).to(DEVICE)
    opt, stem_opt = (torch.optim.SGD(part.parameters(), lr=0.5) for part in (net, stem))
    for step in range(3):
        with torch.autocast(DEVICE, torch.bfloat16, enabled={cast}):
            y = checkpoint(net, stem(torch.randn(8, 4).to(DEVICE)), use_reentrant=False).float()
        opt.zero_grad()
        stem_opt.zero_grad()
        y.square().mean().backward(inputs=list(net.parameters()), retain_graph=True)
        opt.step()
        y.mean().backward(inputs=list(stem.parameters()))
        stem_opt.step()
    """
    step_last = program.replace("        opt.step()\n", "").replace("stem_opt.step()", "opt.step(); stem_opt.step()")

    result = machine.judge(program, step_last)

    assert result.repairs[0].fault.write.line == machine.line_of(program, "opt.step()")
    assert (result.verdict.outcome, result.verdict.readings) == ("proven", (Reading.AS_WRITTEN,))
    assert result.verdict.error == 0


def test_every_way_of_checkpointing_gives_the_plain_gradients_and_no_fault(machine):
    program = """
    import functools
    from torch.utils import checkpoint as checkpointing
    checkpoint = functools.partial(checkpointing.checkpoint, use_reentrant=False)
    layers = (nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Dropout(0.3), nn.Linear(16, 16))
    net = nn.Sequential(*layers).to(DEVICE)

    def offloaded(x):
        with torch.autograd.graph.save_on_cpu():
            return checkpoint(net, x)

    def selective(x):
        kept = [torch.ops.aten.mul.Tensor, torch.ops.aten.sum.dim_IntList]  # the probe's checksums use these too
        contexts = functools.partial(checkpointing.create_selective_checkpoint_contexts, kept)
        return checkpoint(lambda x: (x * x).sum(1, keepdim=True).cos().exp(), x, context_fn=contexts)

    def gradients(forward):
        torch.manual_seed(0)
        x = torch.randn(2048, 16).to(DEVICE).requires_grad_()
        (first,) = torch.autograd.grad(forward(x).tanh().square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0]

    nested = lambda x: checkpoint(lambda x: net[3:](checkpoint(net[:3], x)), x)
    for forward in (functools.partial(checkpoint, net), nested, offloaded):
        torch.testing.assert_close(gradients(forward), gradients(net))
    if hasattr(checkpointing, "create_selective_checkpoint_contexts"):
        x = torch.randn(2048, 16).to(DEVICE).requires_grad_()
        plain = (x * x).sum(1, keepdim=True).cos().exp()
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (selective(x), plain)))
    """

    result = machine.explain(program)

    assert (result.repairs, result.finished) == ((), True)


def test_a_large_graph_that_is_needed_again_much_later_is_kept_in_another_run(any_machine):
    program = """
    net = nn.Linear(16, 16).to(DEVICE)
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    outputs = []
    for step in range(5):
        outputs.append(net(torch.randn(2048, 16).to(DEVICE)).tanh())
        loss = outputs[-1].square().mean() + (outputs[0].mean() if step == 3 else 0)
        opt.zero_grad()
        loss.backward()
        opt.step()
    """

    (repair,) = any_machine.explain(program).repairs

    assert (repair.fault.iteration, repair.fault.backward.line) == (4, any_machine.line_of(program, "loss.backward"))
