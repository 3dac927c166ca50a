import pytest
from hypothesis import given
from hypothesis import strategies as st

from experts.cli import main
from experts.reconcile.deals import compare_deals
from experts.reconcile.tester_report import ReportedDeal, read_tester_report
from neuronet.errors import NeuroNetError
from tests.reconcile.reports import build_rows, write_report
from trajectory.bars.timeframes import parse_time

MONEY = st.integers(-(10**8), 10**8).map(lambda cents: cents / 100)
DEALS = st.lists(
    st.builds(
        ReportedDeal,
        time=st.integers(1_700_000_000, 1_700_000_200),
        symbol=st.sampled_from(["EURUSD", "S&P<500>"]),
        side=st.sampled_from([1, -1]),
        entry=st.booleans(),
        lots=st.integers(1, 10_000).map(lambda steps: steps / 100),
        price=st.integers(1, 10**9).map(lambda points: points / 10**5),
        commission=MONEY,
        swap=MONEY,
        profit=MONEY,
    ),
    max_size=8,
)
ENTRY = ReportedDeal(1_700_000_040, "EURUSD", 1, True, 1.0, 1.1, -7.0, 0.0, 0.0)
EXIT = ReportedDeal(1_700_000_100, "EURUSD", 1, False, 1.0, 1.101, 0.0, -2.0, 100.0)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.mark.parametrize(
    ("name", "deposit", "trade_count", "net_profit"),
    [("XAUUSD_H4.html", 1000, 30, 23.06), ("XAUUSD_M5.xlsx", 10_000, 401, 36_877.30),
     ("multi_H4.xlsx", 10_000, 206, 1_151_871.33)],
)  # fmt: skip
def test_real_report_matches_its_own_summary(test_data, name, deposit, trade_count, net_profit):
    report = read_tester_report(test_data / f"data/oracles/mt5_tester_{name}")
    assert (report.deposit, report.currency, report.net_profit) == (deposit, "USD", net_profit)
    assert (len(report.deals), sum(not deal.entry for deal in report.deals)) == (2 * trade_count, trade_count)


def test_real_exit_has_the_side_of_its_position(test_data, capsys):
    path = test_data / "data/oracles/mt5_tester_XAUUSD_H4.html"
    expected = ReportedDeal(parse_time("2025-01-02 12:22:19"), "XAUUSD", -1, False, 0.01, 2646.03, 0, 0, -8.41)
    assert read_tester_report(path).deals[1] == expected
    assert main(["reconcile", str(path)]) == 0
    assert "23.06 USD on a deposit of 1,000.00, including commission -1.50 and swap -15.84" in capsys.readouterr().out


@given(DEALS, st.sampled_from([("htm", "utf-16"), ("html", "utf-8"), ("xlsx", None)]))
def test_written_deals_are_read_back(directory, deals, file_format):
    suffix, encoding = file_format
    report = read_tester_report(write_report(directory / f"report.{suffix}", build_rows(deals), encoding))
    assert (report.deposit, report.currency, report.deals) == (10_000, "USD", deals)


@given(st.sampled_from(["html", "xlsx"]), st.floats(0, 1), st.binary(max_size=8), st.booleans())
def test_corrupted_file_is_rejected_or_keeps_its_profit(directory, suffix, fraction, patch, is_truncated):
    path = write_report(directory / f"corrupted.{suffix}", build_rows([ENTRY, EXIT]), "utf-8")
    content = path.read_bytes()
    offset = int(fraction * len(content))
    path.write_bytes(content[:offset] + patch + (b"" if is_truncated else content[offset + len(patch) :]))
    try:
        assert read_tester_report(path).net_profit == pytest.approx(91, abs=0.03)
    except NeuroNetError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("change_rows", "message"),
    [
        (lambda rows: rows[:4], "no Deals table"),
        (lambda rows: rows[:7], "truncated"),
        (lambda rows: rows[:6] + rows[7:], "deal 3 is damaged"),
        (lambda rows: [[cell.replace("1.10100", "nan") for cell in row] for row in rows], "expected a number"),
    ],
)
def test_damaged_report_error_names_the_cause(tmp_path, capsys, change_rows, message):
    assert main(["reconcile", str(write_report(tmp_path / "r.html", change_rows(build_rows([ENTRY, EXIT]))))]) == 2
    assert message in capsys.readouterr().err


def test_profit_difference_is_split_by_cause():
    simulated = [ENTRY._replace(commission=0.0), EXIT._replace(lots=0.75, price=1.1012, swap=0.0, profit=90.0)]
    result = compare_deals([ENTRY, EXIT], simulated, 60, 5)
    assert (result.prices, result.commission, result.swap, result.unmatched) == (75 - 90, -7, -1.5, 25 - 0.5)
    assert result.first_volume_difference.startswith("long exit in the bar of 2023-11-14T22:15:00: 1 lots")
    assert result.first_price_difference.endswith("1.10100 in the tester, 1.10120 in the simulator")


@given(DEALS, DEALS)
def test_parts_add_up_to_the_profit_difference(reported, simulated):
    result = compare_deals(reported, simulated, 60, 5, other_charges=-3.0)
    tester, simulator = (sum(d.profit + d.swap + d.commission for d in deals) for deals in (reported, simulated))
    total = result.prices + result.commission + result.swap + result.unmatched
    assert total == pytest.approx(tester - 3 - simulator, abs=0.021)
