"""Timeouts, requotes, disconnects and kills at every step cause no duplicate, missing SL or exceeded limit."""

import itertools
from contextlib import suppress

import pytest
from msgspec.structs import replace

from neuronet.errors import NeuroNetError
from tests.terminal.conftest import build_action, read_journal, run_trade
from tests.terminal.fake_terminal import ApiFailure, ProcessKilled
from tests.trading.markets import EURUSD, MONDAY, make_flat_bars
from trajectory.orders.broker import DONE
from trajectory.orders.rule import OrderRule

RULE = OrderRule(1.0, 1000.0, 1000.0, trail_after=1)
# Open, add up to the limit, reduce, reverse to the limit. Each target lasts two bars, so a duplicate is visible.
FRACTIONS = [0.6, 0.6, 1.0, 1.0, 0.7, 0.7, -1.0, -1.0]
START = 3


def reply_with(code):
    return lambda terminal, request: code


def fill_and_reply(code):
    return lambda terminal, request: terminal.execute_order(request) and code


def fill_and_raise(error):
    def inject_fault(terminal, request):
        terminal.execute_order(request)
        raise error

    return inject_fault


def fill_late(seconds, code=10012, visible=False):
    def inject_fault(terminal, request):
        def execute_request():
            terminal.working_orders.clear()
            terminal.execute_order(request)

        terminal.working_orders += [request] * visible
        terminal.scheduled.append((terminal.current_time + seconds, execute_request))
        if code is None:
            raise ProcessKilled
        return code

    return inject_fault


def fill_half(terminal, request):
    if "volume" in request:
        request = request | {"volume": round(request["volume"] / 2, 2)}
    return terminal.execute_order(request) and 10010


def fill_and_disconnect(terminal, request):
    terminal.execute_order(request)
    terminal.offline_until = terminal.current_time + 4
    return 10031


ORDER_FAULTS = {
    "requote": reply_with(10004),
    "too frequent": reply_with(10024),
    "rejected": reply_with(10006),
    "market closed": reply_with(10018),
    "timeout, not filled": reply_with(10012),
    "timeout, filled": fill_and_reply(10012),
    "unknown code, filled": fill_and_reply(10099),
    "timeout, filled two bars later": fill_late(7),
    "placed, filled two bars later": fill_late(7, 10008, visible=True),
    "killed, filled two bars later": fill_late(7, None),
    "pipe broke, filled": fill_and_raise(ApiFailure(-10005, "IPC timeout")),
    "killed, filled": fill_and_raise(ProcessKilled()),
    "disconnected, filled": fill_and_disconnect,
    "partly filled": fill_half,
}


def kill_process(terminal):
    raise ProcessKilled


CALL_FAULTS = {
    "kill": kill_process,
    "broken pipe": lambda terminal: setattr(terminal, "pipe_broken_until", terminal.current_time + 0.1),
    "offline": lambda terminal: setattr(terminal, "offline_until", terminal.current_time + 0.1),
}


def install_scenario(install, hedging=True, fractions=FRACTIONS, seconds=2.5, **attributes):
    terminal = install((make_flat_bars(START + len(fractions)), replace(EURUSD, hedging=hedging)), start=START)
    vars(terminal).update(attributes, fractions=fractions, seconds_per_bar=seconds, bar_opened=-seconds)
    return terminal


def run_scenario(terminal):
    """Trade to the last bar, restarting after each kill; check the invariants and return the net lots by deal."""

    def decide(bars, account):
        index = (bars.time[-1] - MONDAY) // 60 - START + 1
        return build_action(terminal.fractions[max(index, 0)], sl=0.5 - 0.001 * index)

    while terminal.row:
        with suppress(ProcessKilled):
            run_trade(terminal, decide, RULE, sizes=(None, 1.0))
    net, net_lots = 0.0, [0.0]
    for deal in terminal.simulator.deals:
        net = round(net + deal.side * deal.lots * (1 if deal.entry else -1), 8)
        net_lots.append(net)
    assert max(map(abs, net_lots)) <= 1.0
    assert all(position.sl for position in terminal.simulator.get_market("EURUSD").positions)
    bars = [record["bar"] for record in read_journal(terminal, "decision")]
    assert len(bars) == len(set(bars))
    return net_lots


def assert_no_duplicate(net_lots):
    """A duplicate order would overshoot a target and make the net lots non-monotonic."""
    peak = net_lots.index(max(net_lots))
    assert net_lots[: peak + 1] == sorted(net_lots[: peak + 1])
    assert net_lots[peak:] == sorted(net_lots[peak:], reverse=True)


@pytest.mark.parametrize("hedging", [True, False])
@pytest.mark.parametrize("fault_name", ORDER_FAULTS)
def test_fault_at_every_order(install, fault_name, hedging):
    clean = install_scenario(install, hedging)
    assert run_scenario(clean)[-1] == -1.0
    for step, failing_request in enumerate(clean.requests):
        terminal = install_scenario(install, hedging, lags=step % 2 == 0)
        terminal.script = [type(terminal).execute_order] * step + [ORDER_FAULTS[fault_name]]
        net_lots = run_scenario(terminal)
        assert not terminal.script
        if "later" not in fault_name:  # a late fill may land after the target has changed
            assert_no_duplicate(net_lots)
        elif "position" not in failing_request:
            assert failing_request not in terminal.requests[step + 1 :]


@pytest.mark.parametrize("drops_stops", [False, True])
@pytest.mark.parametrize("fault_name", CALL_FAULTS)
def test_fault_before_every_call(install, fault_name, drops_stops):
    fractions = [0.6, 1.0, -1.0, -1.0]
    for step in itertools.count():
        terminal = install_scenario(install, fractions=fractions + [-1.0] * 3, seconds=0.5, drops_stops=drops_stops)
        calls = itertools.count()

        def intercept_call(name, terminal=terminal, calls=calls, step=step):
            if START <= terminal.now < START + 3 and name != "sleep" and next(calls) == step:
                CALL_FAULTS[fault_name](terminal)

        terminal.hook = intercept_call
        assert_no_duplicate(run_scenario(terminal))
        if next(calls) <= step:
            break
    assert step > 100


def test_lost_order_blocks_entries_for_three_minutes(install):
    terminal = install_scenario(install, fractions=[1.0] * 6, seconds=60, script=[reply_with(10012)])
    assert run_scenario(terminal) == [0, 1.0]
    assert terminal.simulator.deals[0].time == MONDAY + 60 * (START + 3)
    assert len(read_journal(terminal, "lost")) == 1


def test_working_order_never_times_out(install):
    terminal = install_scenario(install, fractions=[1.0] * 7, seconds=60, script=[fill_late(300, 10008, visible=True)])
    assert run_scenario(terminal) == [0, 1.0]


def test_partial_fill_is_completed_on_next_bar(install):
    terminal = install_scenario(install, fractions=[1.0] * 2, script=[fill_half])
    assert run_scenario(terminal) == [0, 0.5, 1.0]


@pytest.mark.parametrize(("code", "sent"), [(10004, 5), (10020, 5), (10021, 5), (10024, 5), (10012, 1), (10011, 1)])
def test_only_retryable_codes_are_resent(install, code, sent):
    terminal = install_scenario(install, fractions=[1.0], seconds=30, script=[reply_with(code)] * 4)
    run_scenario(terminal)
    assert len(terminal.requests) == sent


@pytest.mark.parametrize("code", [10006, 10013, 10014, 10015, 10016, 10019, 10029, 10030, 10034, 10040, 10046])
def test_rejected_order_waits_for_next_bar(install, code):
    terminal = install_scenario(install, fractions=[1.0] * 2, script=[reply_with(code)])
    assert run_scenario(terminal) == [0, 1.0]
    assert [record["retcode"] for record in read_journal(terminal, "reply")] == [code, DONE]
    assert terminal.simulator.deals[0].time == MONDAY + 60 * (START + 1)


@pytest.mark.parametrize("code", [10026, 10027])
def test_disabled_trading_stops_the_session(install, code):
    with pytest.raises(NeuroNetError, match="switched off"):
        run_scenario(install_scenario(install, script=[reply_with(code)]))


def test_position_is_closed_if_stop_cannot_be_set(install):
    terminal = install_scenario(install, fractions=[1.0], drops_stops=True)
    terminal.script = [type(terminal).execute_order, reply_with(10016)]
    assert run_scenario(terminal) == [0, 1.0, 0]


def test_truncated_journal_line_does_not_corrupt_the_next(install):
    terminal = install_scenario(install, fractions=[1.0])
    path = terminal.state_directory / "Broker_Demo_5001_770101.jsonl"
    path.write_text('{"event": "cut"}')
    run_scenario(terminal)
    assert [record["event"] for record in read_journal(terminal)][:2] == ["cut", "conditions"]


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ('{"version": 3}', "newer")])
def test_invalid_state_file_stops_trading(install, text, message):
    terminal = install_scenario(install)
    (terminal.state_directory / "Broker_Demo_5001_770101.json").write_text(text)
    with pytest.raises(NeuroNetError, match=message):
        run_scenario(terminal)
