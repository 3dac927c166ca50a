"""The nets and the Study loop of the Soft Actor-Critic article, on a synthetic market with a known signal.

Run `python examples/soft_actor_critic.py`. Each episode lasts one bar, so a Critic's target is the reward itself.
"""

import numpy as np
from numpy.typing import NDArray

from neuronet import (
    SIGMOID,
    CArrayObj,
    CBufferFloat,
    CLayerDescription,
    CNet,
    LReLU,
    defNeuronBaseOCL,
    defNeuronBatchNormOCL,
    defNeuronConcatenate,
    defNeuronConvOCL,
    defNeuronSoftActorCritic,
)

HistoryBars, BarDescr, AccountDescr, NActions = 20, 9, 12, 6
LatentLayer, LatentCount = 6, 256
BatchSize, Iterations, StartPolicyIteration = 64, 260, 180
Float64Array = NDArray[np.float64]


def CreateDescriptions(actor: CArrayObj, critic: CArrayObj) -> None:
    state_size = HistoryBars * BarDescr
    actor.Add(CLayerDescription(defNeuronBaseOCL, count=state_size, window=0, activation=None))
    actor.Add(CLayerDescription(defNeuronBatchNormOCL, count=state_size, batch=1000, activation=None))
    actor.Add(CLayerDescription(defNeuronConvOCL, state_size - 1, window=2, step=1, window_out=8, activation=LReLU))
    actor.Add(CLayerDescription(defNeuronConvOCL, state_size - 1, window=8, step=8, window_out=8, activation=LReLU))
    actor.Add(CLayerDescription(defNeuronBaseOCL, count=256, activation=LReLU))
    actor.Add(CLayerDescription(defNeuronBaseOCL, count=128, activation=LReLU))
    actor.Add(CLayerDescription(defNeuronConcatenate, LatentCount, window=128, step=AccountDescr, activation=SIGMOID))
    actor.Add(CLayerDescription(defNeuronBaseOCL, count=256, activation=LReLU))
    actor.Add(CLayerDescription(defNeuronBaseOCL, count=256, activation=LReLU))
    actor.Add(CLayerDescription(defNeuronSoftActorCritic, count=NActions, window_out=32, activation=SIGMOID))

    critic.Add(CLayerDescription(defNeuronBaseOCL, count=LatentCount, window=0, activation=None))
    critic.Add(CLayerDescription(defNeuronConcatenate, count=128, window=LatentCount, step=NActions, activation=LReLU))
    critic.Add(CLayerDescription(defNeuronBaseOCL, count=128, activation=LReLU))
    critic.Add(CLayerDescription(defNeuronBaseOCL, count=128, activation=LReLU))
    critic.Add(CLayerDescription(defNeuronBaseOCL, count=1, activation=None))


def sample_market(rng: np.random.Generator, count: int) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return states, accounts and the next price changes. A change follows the drift of the state's bars."""
    drift = rng.choice([-1.0, 1.0], (count, 1))
    state = 0.3 * drift + rng.normal(size=(count, HistoryBars * BarDescr))
    return state, np.zeros((count, AccountDescr)), drift + 0.5 * rng.normal(size=(count, 1))


def compute_reward(actions: NDArray[np.floating], price_change: Float64Array) -> Float64Array:
    """The first action is the size of a long position, and the others have no effect. The best mean reward is 0.5."""
    return actions[:, :1] * price_change


def Train(Actor: CNet, Critic: CNet, rng: np.random.Generator) -> None:
    Gradient = CBufferFloat()
    Critic.learning_rate = 3e-3
    for iteration in range(Iterations):
        State, Account, price_change = sample_market(rng, BatchSize)
        Actor.feedForward(State, 1, False, Account)

        # The Critic learns the reward of exploratory actions.
        Actions = rng.uniform(size=(BatchSize, NActions))
        Critic.TrainMode(True)
        Critic.feedForward(Actor, LatentLayer, Actions)
        Critic.backProp(compute_reward(Actions, price_change), Actions, Gradient)
        if iteration < StartPolicyIteration:  # an untrained Critic would drive the actions into saturation
            Actor.backPropGradient(Account, Gradient, LatentLayer)
            continue

        # The Actor follows the frozen Critic towards a slightly higher value.
        Critic.TrainMode(False)
        Critic.feedForward(Actor, LatentLayer, Actor)
        Critic.backProp(Critic.getResults() + 0.01, Actor)
        Critic.AlphasGradient(Actor)
        Actor.backPropGradient(Account, Gradient, LatentLayer)
        Actor.backPropGradient(Account, Gradient)


def evaluate_actor(Actor: CNet, rng: np.random.Generator) -> float:
    State, Account, price_change = sample_market(rng, 1000)
    return float(compute_reward(Actor.predict(State, Account), price_change).mean())


def main() -> None:
    actor, critic, rng = CArrayObj(), CArrayObj(), np.random.default_rng(0)
    CreateDescriptions(actor, critic)
    Actor, Critic = CNet(actor, seed=1), CNet(critic, seed=2)
    print(Actor)
    print(f"mean reward before training: {evaluate_actor(Actor, rng):.2f}")
    Train(Actor, Critic, rng)
    print(f"mean reward after training: {evaluate_actor(Actor, rng):.2f} (at best 0.5)")


if __name__ == "__main__":
    main()
