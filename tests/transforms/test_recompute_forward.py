from gradrepair.model import FaultKind
from gradrepair_transforms.order import recompute_forward
from order_faults import proposals, script

UPDATE = """
    first.backward()               # backward D D
    opt.step()                     # update D !"""


def best(folder, source):
    return proposals(recompute_forward, folder, source, FaultKind.STALE_FORWARD)[:1]


def test_nothing_if_the_input_has_been_replaced_by_other_data(tmp_path):
    source = f"""
    h = D(x)                       # stale{UPDATE}
    x = next(batches)
    f(h, x).backward()             # backward D D !
    """
    assert best(tmp_path, source) == []


def test_nothing_if_a_loop_has_taken_hold_of_the_old_values(tmp_path):
    source = """
    losses = D(x)                  # stale
    for loss in losses:
        opt.step()                 # update D !
        loss.backward()            # backward D D !
    """
    assert best(tmp_path, source) == []


def test_noise_and_a_detached_target_are_kept(tmp_path):
    source = f"""
    error = D(x + torch.randn(3)) - D(y).detach()  # stale
    first = error.sum()            # forward{UPDATE}
    error.mean().backward()        # backward D D !
    """
    assert best(tmp_path, source) == [
        script("""
            noise = torch.randn(3)
            target = D(y).detach()
            error = D(x + noise) - target
            first = error.sum()
            first.backward()
            opt.step()
            error = D(x + noise) - target
            error.mean().backward()
        """)
    ]


def test_results_that_are_only_printed_stay_as_they_were(tmp_path):
    source = f"""
    with autocast():
        first, second = losses(x)  # stale{UPDATE}
    second.backward()              # backward D D !
    print(first.item())
    """
    (text,) = best(tmp_path, source)
    assert "opt.step()\nwith autocast():\n    _, second = losses(x)\nsecond.backward()\n" in text


def test_an_overwritten_input_is_put_aside(tmp_path):
    source = f"""
    x = next(batches)
    x = D(x)                       # stale
    first = x.sum()                # forward{UPDATE}
    x.mean().backward()            # backward D D !
    """
    (text,) = best(tmp_path, source)
    assert text.startswith("x = next(batches)\nx_in = x\nx = D(x)\n")
    assert text.endswith("opt.step()\nx = x_in\nx = D(x)\nx.mean().backward()\n")


def test_a_sum_starts_again_and_untaken_branches_come_along(tmp_path):
    source = f"""
    total = 0
    for x in data:
        if squared:
            total += D(x) ** 2     # stale
        else:
            total += D(x)
    log(total.item()){UPDATE}
    total.backward()               # backward D D !
    """
    (text,) = best(tmp_path, source)
    summing = text[: text.index("log(")]
    assert text.endswith(f"opt.step()\n{summing}total.backward()\n")


def test_a_note_says_that_batch_statistics_move_more_often(project):
    result = project.repair("""
        import torch
        net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        out = net(torch.randn(4, 3))
        for step in range(3):
            opt.zero_grad()
            out.exp().mean().backward(retain_graph=True)
            opt.step()
    """)
    assert result.proven
    assert any("running statistics" in note for note in result.notes)
