"""A whole run against the same run written the slow way: the usual wrappers, a list of steps, and plain Adam."""

import copy

import numpy as np
import torch

import dqn_pro_atari as pro
from support.runs import logged, small_run, weights
from support.twins import wrapped

FLAGS = dict(env_id="MsPacman", total_timesteps=400, learning_starts=300, batch_size=16, buffer_size=500, c=0.01)
FLAGS |= dict(target_network_frequency=30, exploration_steps=50, end_e=0.3, max_episode_steps=999, cuda=False)


def test_the_fast_path_learns_what_a_plain_dqnpro_learns():
    args = pro.checked(pro.Args(**FLAGS))
    game, explore, draw = (pro.random_stream(args, purpose) for purpose in ("game", "exploration", "replay"))
    env = wrapped(args.env_id, ours := pro.Atari(args, game))
    net = pro.make_agent(args, ours).q_network.network.to(memory_format=torch.contiguous_format)
    first, target, adam = copy.deepcopy(net), copy.deepcopy(net), torch.optim.Adam(net.parameters(), 1e-4)
    obs, steps, errors = env.reset()[0], [None], []  # the game's first frame takes a place
    for t in range(1, 401):
        if explore.random() < np.interp(t, [300, 350], [1, 0.3]):
            action = explore.integers(env.action_space.n)
        else:
            action = net(torch.tensor(obs)[None] / 255).argmax().item()
        next_obs, reward, *_ = env.step(action)
        steps.append((obs, action, np.float32(np.sign(reward)), next_obs))
        obs = next_obs
        if t > 300 and t % 4 == 0:
            index = np.zeros(16, int)
            while not index.all():
                index[index == 0] = draw.integers(t + 1, size=(index == 0).sum())
            s, a, r, s2 = (torch.tensor(np.array(x)) for x in zip(*(steps[i] for i in index), strict=True))
            errors.append(((r + 0.99 * target(s2 / 255).detach().amax(1) - net(s / 255)[range(16), a]) ** 2).mean())
            adam.zero_grad()
            (errors[-1] / 2).backward()
            for w, theta in zip(net.parameters(), target.parameters(), strict=True):
                w.data = 0.99 * w.data + 0.01 * theta.data
            adam.step()
        if t > 300 and t % 30 == 0:
            target = copy.deepcopy(net)

    folder = small_run(pro, **FLAGS, eval_episodes=0)
    plain, initial = (torch.cat([w.detach().flatten() for w in x.parameters()]) for x in (net, first))
    assert any(step[2] for step in steps[1:])
    assert (weights(folder) - plain).norm() < 0.01 * (plain - initial).norm()
    assert np.isclose(logged(folder, "losses/td_loss")[0][1], torch.stack(errors).mean().item(), rtol=1e-3)
