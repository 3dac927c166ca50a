import numpy as np


def export_arrays(agent):
    return {f"{name}/{key}": array for name, net in agent.nets.items() for key, array in net.export_state()[1].items()}


def have_equal_nets(first_agent, second_agent):
    first, second = export_arrays(first_agent), export_arrays(second_agent)
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)
