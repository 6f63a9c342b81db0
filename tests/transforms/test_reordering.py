import pytest

from gradrepair_transforms.order import defer_step, reorder_updates, step_first
from order_faults import proposals, script

START = """
    score = D(G(z))                # stale
    d_opt.zero_grad()              # zero D
    d_loss(score).backward()       # backward DG D
    d_opt.step()                   # update D !"""
END = """
    g_opt.zero_grad()              # zero G
    g_loss(score).backward()       # backward DG G !
    g_opt.step()                   # update G
"""


@pytest.mark.parametrize("transform", [defer_step, reorder_updates])
@pytest.mark.parametrize(
    "between",
    ["if skip: return", "score = score + D(real)  # forward"],
    ids=["a way out", "a forward pass on the new weights"],
)
def test_nothing_moves_across(tmp_path, transform, between):
    assert proposals(transform, tmp_path, f"{START}\n    {between}{END}") == []


def test_a_step_is_never_moved_alone_into_a_foreign_gradient(tmp_path):
    assert proposals(defer_step, tmp_path, START + END, names=[]) == []


def test_a_step_does_not_wait_for_a_backward_whose_gradient_it_would_take_early(tmp_path):
    assert proposals(defer_step, tmp_path, START + END.replace("DG G !", "DG DG !")) == []


def test_what_belongs_to_the_step_goes_with_it(tmp_path):
    between = """
    schedule.step()
    d_opt.zero_grad()              # zero D
    log(D.weight.norm())
    D.requires_grad_(False)
    print(epoch)"""
    assert proposals(defer_step, tmp_path, START + between + END) == [
        script("""
            score = D(G(z))
            d_opt.zero_grad()
            d_loss(score).backward()
            D.requires_grad_(False)
            print(epoch)
            g_opt.zero_grad()
            g_loss(score).backward(inputs=list(G.parameters()))
            d_opt.step()
            schedule.step()
            d_opt.zero_grad()
            log(D.weight.norm())
            g_opt.step()
        """)
    ]


def test_no_inputs_where_the_backward_gives_the_moved_step_nothing(tmp_path):
    (moved,) = proposals(defer_step, tmp_path, START + END.replace("DG G !", "G G !"))
    assert moved.endswith("g_loss(score).backward()\nd_opt.step()\ng_opt.step()\n")


def test_the_scale_stays_the_same_for_both_steps(tmp_path):
    source = """
        score = D(G(z))                      # stale
        d_opt.zero_grad()                    # zero D
        scaler.scale(score).backward()       # backward DG D
        scaler.step(d_opt)                   # update D !
        scaler.update()
        g_opt.zero_grad()                    # zero G
        scaler.scale(-score).backward()      # backward DG G !
        scaler.step(g_opt)                   # update G
        scaler.update()
    """
    (moved,) = proposals(defer_step, tmp_path, source)
    assert moved.endswith("scaler.step(d_opt)\nscaler.step(g_opt)\nscaler.update()\n")
    assert moved.count("scaler.update()") == 1


def test_an_overtaken_backward_is_kept_off_the_weights_that_now_change_first(tmp_path):
    assert proposals(reorder_updates, tmp_path, START + END) == [
        script("""
            score = D(G(z))
            g_opt.zero_grad()
            g_loss(score).backward()
            g_opt.step()
            d_opt.zero_grad()
            d_loss(score).backward(inputs=list(D.parameters()))
            d_opt.step()
        """)
    ]


def test_a_step_cannot_come_before_the_backward_that_it_needs(tmp_path):
    assert proposals(step_first, tmp_path, START + END) == []


@pytest.mark.parametrize(
    ("target", "gap", "step", "header"),
    [
        ("i, net", "", "net.step()", "for net in nets:"),
        ("i, net", "\n", "net.step()", "for net in nets:"),
        ("i, (net, opt)", "", "opt.step()", "for net, opt in nets:"),
        ("i, net", "", "steps[i]()", "for i, net in enumerate(nets):"),
    ],
)
def test_a_second_loop_counts_only_if_it_must_and_keeps_the_spacing(tmp_path, target, gap, step, header):
    body = f"    losses[i].backward()  # backward G G !\n{gap}    {step}  # update D !"
    loop = f"for {target} in enumerate(nets):\n{body}"
    (found,) = proposals(defer_step, tmp_path, f"losses = run(nets)  # stale\n{loop}")
    assert found.endswith(f"    losses[i].backward()\n{gap}{header}\n    {step}\n")
