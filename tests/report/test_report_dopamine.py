"""Dopamine's curves beside ours."""

import pytest
from pytest import approx

from support.reports import curves, fake_run, legend, report, write_dopamine


def test_curves_are_scaled_to_rainbows_best_mean():
    fake_run(scores=[1, 1], total_timesteps=500_000, eval_frequency=500, end="checkpoint.pt")
    fake_run("dqn_pro_atari", scores=[0], total_timesteps=500_000, end="diverged")
    write_dopamine("Freeway", rainbow=20)
    draw = report("runs", "--dopamine", ".").figures["beside_rainbow"]
    ours, _, *others = curves(draw)
    assert ours[-1] == approx(29.6 / 40) and others == [approx([x, x, 2 * x, 2 * x]) for x in (0.1, 0.2, 0.5)]
    assert list(draw().axes[0].lines[2].get_xdata()) == [0, 250_000, 250_000, 500_000]


def test_games_that_cannot_be_scaled_to_rainbow_are_left_out_with_a_note():
    for game in ("Freeway", "Skiing", "Defender"):
        fake_run(game=game, scores=[1, 1])
    write_dopamine("Freeway", rainbow=20)
    write_dopamine("Skiing", rainbow=-30_000)
    result = report("runs", "--dopamine", ".")
    assert curves(result.figures["beside_rainbow"])[0] == approx([29.6 / 40] * 2)
    assert "Defender (Dopamine's files lack it), Skiing (Rainbow's best does not beat random play)" in result.err
    assert "Dopamine's DQN (Adam), training" in legend(result.figures["learning_curves"])


def test_a_note_names_the_games_drawn_whose_rom_has_changed():
    for game in ("BankHeist", "Breakout", "Skiing"):
        fake_run(game=game, scores=[1, 1])
    for game in ("BankHeist", "Breakout", "MsPacman"):
        write_dopamine(game, rainbow=2000)
    assert "another ROM of BankHeist, which" in report("runs", "--dopamine", ".").err


@pytest.mark.parametrize(
    "flags", [{"terminal_on_life_loss": True}, {"sticky_actions": 0.0}, {"max_episode_steps": 500}, {"mode": 2}]
)
def test_it_is_not_drawn_beside_another_protocol(flags):
    fake_run(**flags)
    write_dopamine("Freeway", rainbow=20)
    result = report("runs", "--dopamine", ".")
    assert "not comparable" in result.err and "beside_rainbow" not in result.figures
    assert len(curves(result.figures["learning_curves"])) == 1


def test_our_curve_is_drawn_over_the_range_of_their_seeds():
    fake_run(scores=[1, 1], total_timesteps=500_000, eval_frequency=500, end="checkpoint.pt")
    fake_run("dqn_pro_atari", scores=[0], total_timesteps=500_000, end="diverged")
    write_dopamine("Freeway", rainbow=20)
    bands = report("runs", "--dopamine", ".").figures["learning_curves"]().axes[0].collections[-3:]
    assert [set(band.get_paths()[0].vertices[:, 1]) for band in bands] == [
        {x - 1, x + 1, 2 * x - 2, 2 * x + 2} for x in (4, 8, 20)
    ]
