"""The reader on generated files: one series of bars in many formats."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experts.cli import main
from neuronet.errors import NeuroNetError
from trajectory.bars.series import (
    COLUMNS,
    PRICE_COLUMNS,
    format_time,
    format_timeframe,
    parse_time,
    parse_timeframe,
    write_bars,
)
from trajectory.bars.symbols import parse_symbol
from trajectory.reader import read_bars, read_symbols, table
from trajectory.synthetic import synthetic_market

START = parse_time("2024-01-11 20:00")
BARS = replace(synthetic_market("walk", 0, 120), time=START + 1800 * np.arange(120), timeframe=1800, synthetic=False)
HEADER = "time,open,high,low,close,tick_volume,spread"


def format_lines(bars=BARS, time_format="%Y-%m-%d %H:%M:%S", row="{t},{o},{h},{l},{c},{v:.0f},{s:.0f}", header=HEADER):
    format_timestamp = time_format if callable(time_format) else lambda time: time.strftime(time_format)
    rows = [
        row.format(
            t=format_timestamp(datetime.fromtimestamp(t, UTC)),
            o=o,
            h=h,
            l=low,
            c=c,
            v=v,
            s=s,
            i=i,
            a=round(o + s / 1e5, 5),
        )
        for i, (t, o, h, low, c, v, s) in enumerate(zip(*(getattr(bars, n).tolist() for n in COLUMNS), strict=True))
    ]
    return [header, *rows] if header else rows


def replace_line(number, text):
    rows = format_lines()
    rows[number - 1] = text
    return rows


def assert_same_bars(bars, expected=BARS, columns=COLUMNS):
    assert bars.timeframe == expected.timeframe and bars.digits == expected.digits
    for name in columns:
        np.testing.assert_array_equal(getattr(bars, name), getattr(expected, name), name)


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bars")

    def write_content(content, name="bars.csv", encoding="utf-8", end="\n"):
        (directory / name).write_bytes(content if isinstance(content, bytes) else end.join(content).encode(encoding))
        return directory / name

    return write_content


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y.%m.%d %H:%M",
        "%Y/%m/%d %H:%M",
        "%Y%m%d %H%M%S",
        "%Y%m%d %H%M",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%d %H:%M:%S-05:00",
        "%Y-%m-%d %H:%M EST",
        "%d.%m.%Y %H:%M:%S.000 GMT+0100",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%y %H:%M",
        "%y.%m.%d %H:%M",
        "%d-%b-%y %H:%M",
        "%d%b%Y %H:%M",
        "%Y.%m.%d-%H:%M",
        "%d/%m/%Y %H.%M",
        "%H:%M %d.%m.%Y",
        "%Y%m%d  %H:%M:%S US/Eastern",
        "%a %b %d %Y %H:%M:%S GMT+0530 (India Standard Time)",
        "%Y년 %m월 %d일 %H:%M",
        "%d janv. %Y %H:%M",
        '"%a, %B %d, %Y %H:%M"',
        lambda t: f"{t.month}/{t.day}/{t.year} {t.hour}:{t:%M}".removesuffix(" 0:00"),
        lambda t: f"{t.timestamp():.0f}",
        lambda t: f"{t.timestamp():.0f}000",
        lambda t: f"{t.timestamp():.0f}000000000",
        lambda t: f"{t.timestamp() / 86400 + 25569:.5f}",
    ],
)
def test_date_formats(write_file, time_format):
    assert_same_bars(read_bars(write_file(format_lines(time_format=time_format))))


LAYOUTS = {
    "export": format_lines(
        time_format="%Y.%m.%d\t%H:%M:%S",
        row="{t}\t{o}\t{h}\t{l}\t{c}\t{v}\t0\t{s}",
        header="<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>",
    ),
    "export without header": format_lines(time_format="%Y.%m.%d,%H:%M", row="{t},{o},{h},{l},{c},{v},0,{s}", header=""),
    "rates without header": format_lines(row="{t},{o},{h},{l},{c},{v},{s},0", header=""),
    "close first, no header": format_lines(row="{t},{c},{o},{l},{h},{v},{s},0", header=""),
    "packed clock, no header": format_lines(
        time_format="%Y%m%d,%H%M%S", row="{t},{o},{h},{l},{c},{v},{s},0", header=""
    ),
    "clock without zeros": format_lines(
        time_format=lambda t: f"{t:%Y%m%d},{t.hour * 100 + t.minute}",
        row="X,{t},{o},{h},{l},{c},{v},{s}",
        header=f"ticker,date,{HEADER}",
    ),
    "reversed columns": format_lines(
        row="{s},{v},{c},{l},{h},{o},{t}", header="Spread,Volume,Close,Low,High,Open,Date"
    ),
    "unnamed index": format_lines(row="{i},{t},{o},{h},{l},{c},{v},{s}", header=f",{HEADER}"),
    "unknown names": format_lines(row="{t},{c},{o},{h},{l},{v},{s}", header="Pvm,Päätös,Avaus,Ylin,Alin,Volume,Spread"),
    "bid and ask": format_lines(
        row="{t},{a},9,0.1,{a},{o},{h},{l},{c},{v}",
        header="Date,AskOpen,AskHigh,AskLow,AskClose,BidOpen,BidHigh,BidLow,BidClose,TickQty",
    ),
    "spread as a price": format_lines(row="{t},{o},{h},{l},{c},{v},0.00005"),
    "three header rows": format_lines(
        row="{t},{c},{h},{l},{o},{v},{s}",
        header="Price,Close,High,Low,Open,Volume,Spread\nTicker,A,A,A,A,A,A\nDate,,,,,,",
    ),
    "bid and ask by letter": format_lines(
        row="{t},{a},9,0.1,{a},{o},{h},{l},{c},{v}", header="T,AO,AH,AL,AC,BO,BH,BL,BC,V"
    ),
    "tagged names": format_lines(
        row="{t},9,{c},{h},{l},{o},{v},{s}", header="Date,X.Adj.Close,X.Close,X.High,X.Low,X.Open,X.Volume,Spread"
    ),
    "numbered names": format_lines(header="date,1. open,2. high,3. low,4. close,5. volume,6. spread"),
    "numbers for names": format_lines(row="{i},{t},{o},{h},{l},{c},{v},{s},0", header=",0,1,2,3,4,5,6,7"),
    "another language": format_lines(header="Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen,Spread"),
    "no title for the time": format_lines(header=HEADER.removeprefix("time,")),
    "one title for date and time": format_lines(time_format="%Y.%m.%d,%H:%M"),
    "time in five columns": format_lines(
        time_format="%Y,%m,%d,%H,%M", header=HEADER.replace("time", "year,month,day,hour,minute")
    ),
    "packed day first": format_lines(time_format="%d%m%y,%H%M%S", header=f"date,{HEADER}"),
    "a spreadsheet's bare time": format_lines(
        time_format="%Y-%m-%d 00:00:00,1899-12-30 %H:%M:%S", header=f"date,{HEADER}"
    ),
    "row numbers the size of dates": format_lines(
        time_format=lambda t: f"{t.timestamp():.0f}", row="2{i:04},{t},{o},{h},{l},{c},{v},{s},0", header=""
    ),
    "a time of writing": format_lines(
        row="2025-01-01 10:00,{t},{o},{h},{l},{c},{v},{s}", header=f"update_time,bar{HEADER[4:]}"
    ),
    "each line one cell": [f'"{line}"' for line in format_lines()],
    "padded by a spreadsheet": [f"{line};;" for line in format_lines()],
    "spaces and quotes": [line.replace(",", " ") for line in format_lines(time_format='"%Y-%m-%d %H:%M"')],
    "decimal commas": [line.replace(",", ";").replace(".", ",") for line in format_lines()],
    "spaces": [line.replace(",", "   ") for line in format_lines(header=f"date,{HEADER}")],
    "quoted": ['"' + line.replace(",", '", "') + '"' for line in format_lines()],
    "title and footer": [
        "Bars, exported 2024-02-01",
        "",
        *format_lines(),
        ",,,,,,",
        "Total,1,2,3,4,5,6",
        "Source: a bank",
    ],
    "pasted twice": [*format_lines()[:70], "", *format_lines()[:1], *format_lines()[60:]],
    "newest first": format_lines()[:1] + format_lines()[:0:-1],
    "shuffled": format_lines()[:1] + format_lines()[50:] + format_lines()[1:50],
    "null rows": [
        *format_lines(),
        "2024-02-01 00:00:00,null,null,null,null,null,null",
        "2024-02-02 00:00:00,0,0,0,0,0,0",
    ],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(write_file, name):
    assert_same_bars(read_bars(write_file(LAYOUTS[name])))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_encodings_and_line_ends(write_file, encoding, end):
    assert_same_bars(
        read_bars(
            write_file(
                format_lines(header="Date,Eröffnung,Máxima,Mínima,Último,Vol.,Spread"), encoding=encoding, end=end
            )
        )
    )


@pytest.mark.parametrize("group, decimal_separator", [(",", "."), (".", ","), ("\xa0", ","), ("'", ".")])
def test_thousands(write_file, group, decimal_separator):
    index = replace(BARS, digits=1, **{name: (getattr(BARS, name) * 1e4).round(1) for name in PRICE_COLUMNS})
    rows = format_lines(
        index, row="{t};{o:,.1f};{h:,.1f};{l:,.1f};{c:,.1f};{v:.0f};{s:.0f}", header=HEADER.replace(",", ";")
    )
    assert_same_bars(read_bars(write_file([row.translate({44: group, 46: decimal_separator}) for row in rows])), index)


def test_containers(write_file):
    text = "\n".join(format_lines()).encode()
    for compression in (gzip, lzma, bz2):
        assert_same_bars(read_bars(write_file(compression.compress(text))))
    with zipfile.ZipFile(path := write_file(b"", "download.zip"), "w") as archive:
        archive.writestr("status.txt", "Gap of 61s found between 20190101170300 and 20190101170500.\n" * 3)
        archive.writestr("EURUSD_b.csv", "\n".join(format_lines(BARS[60:])))
        archive.writestr("EURUSD_a.csv", "\n".join(format_lines(BARS[:60])))
    assert_same_bars(bars := read_bars(path))
    assert bars.symbol == "EURUSD"


def test_workbooks(write_file):
    rows = zip(*(getattr(BARS, name).tolist() for name in COLUMNS), strict=True)
    cells = [(datetime(1970, 1, 1) + timedelta(seconds=t), *rest) for t, *rest in rows]
    split_times = [(t.date(), t.time(), *rest) for t, *rest in cells]
    commas = [(t, *(str(price).replace(".", ",") for price in prices), v, s) for t, *prices, v, s in cells]
    for sheet in (
        *([HEADER.split(","), *rows] for rows in (cells, commas)),
        [["date", *HEADER.split(",")], *split_times],
        [[line] for line in format_lines()],
    ):
        workbook = openpyxl.Workbook()
        workbook.active.append(["Notes"])
        worksheet = workbook.create_sheet("Bars")
        for row in sheet:
            worksheet.append(row)
        workbook.save(path := write_file(b"", "bars.xlsx"))
        assert_same_bars(read_bars(path))


def test_frames_rates_and_parquet(write_file):
    frame = pd.DataFrame({name: getattr(BARS, name) for name in COLUMNS})
    assert_same_bars(read_bars(frame.to_records(index=False)))
    dated = frame.assign(time=pd.to_datetime(frame.time, unit="s")).set_index("time")
    for source in (frame, dated, dated.tz_localize("Europe/Athens"), dated.rename_axis(None).astype("float32")):
        assert_same_bars(read_bars(source))
        source.to_parquet(path := write_file(b"", "bars.parquet"))
        assert_same_bars(read_bars(path))
    assert_same_bars(read_bars(dated.set_axis(pd.MultiIndex.from_product([["SPY"], dated.columns]), axis=1)))
    assert_same_bars(read_bars(frame.assign(date=dated.index.normalize(), time=dated.index - dated.index.normalize())))
    np.testing.assert_array_equal(frame.close, BARS.close)


def test_blocks_keep_every_line_and_its_number(write_file, monkeypatch):
    monkeypatch.setattr(table, "HEAD_ROWS", 20)
    monkeypatch.setattr(table, "_BLOCK_SIZE", 500)
    assert_same_bars(read_bars(write_file([*format_lines()[:40], "", '"', *format_lines()[40:]])))
    with pytest.raises(NeuroNetError, match="line 100: 'x' is not a number"):
        read_bars(write_file(replace_line(100, "2024-01-13 21:00,x,1,1,1,1,1")))
    with pytest.raises(NeuroNetError, match="line 100 has more than the 7 columns"):
        read_bars(write_file(replace_line(100, "2024-01-13 21:00,1,1,1,1,1,1,1")))
    monkeypatch.setattr(table, "MAX_LINES", 50)
    with pytest.raises(NeuroNetError, match="exceeds the limit"):
        read_bars(write_file(format_lines()))


def test_small_errors_are_repaired_and_counted(write_file):
    high = BARS.high.copy()
    high[[5, 9]] = np.maximum(BARS.open, BARS.close)[[5, 9]] - 1e-5
    bars = read_bars(write_file(format_lines(replace(BARS, high=high))))
    assert bars.high[5] == max(BARS.open[5], BARS.close[5])
    assert bars.notes == ("bars repaired so that the range encloses the open and close: 2 (first: line 7)",)
    assert read_bars(write_file(replace_line(3, "2024-01-11 20:30,1.0999,1101,1.0998,1.1,1,1"))).high[1] == 1.101


def test_truncated_last_line_is_dropped(write_file):
    bars = read_bars(write_file([*format_lines()[:-1], format_lines()[-1].rsplit(",", 2)[0][:-2]]))
    assert_same_bars(bars, BARS[:-1])
    assert "line 121" in bars.notes[0]


@pytest.mark.parametrize("time_format", ["%Y%m%d%H", "%Y-%m-%d %H", "%Y-%m-%d %I-%p"])
def test_hours_without_minutes(write_file, time_format):
    assert_same_bars(read_bars(write_file(format_lines(BARS.resample("H1"), time_format))), BARS.resample("H1"))


def test_dates_of_many_lengths(write_file):
    bars = replace(synthetic_market("walk", 0, 1000), time=START + 43_200 * np.arange(1000), timeframe=43_200)
    assert_same_bars(
        read_bars(write_file(format_lines(bars, lambda t: f"{t.month}/{t.day}/{t.year} {t.hour}:00"))), bars
    )


REJECTED = {
    "ticks": ["<DATE>\t<TIME>\t<BID>\t<ASK>\t<LAST>", "2024.01.02\t00:00:00.123\t1.1\t1.2\t"],
    "line 2: day and month are ambiguous": format_lines(BARS[:40], time_format="%d/%m/%Y %H:%M"),
    "line 4 .*lost their decimal point": replace_line(4, "2024-01-11 21:00,109995,1.1001,1.0999,1.1,1,1"),
    "line 2 .*contradict their header": format_lines(row="{t},{o},{l},{h},{c},{v},{s}"),
    "open and close are swapped": format_lines(row="{t},{c},{h},{l},{o},{v},{s}"),
    "line 2 .*above 0": format_lines(row="{t},{o},{h},-{l},{c},{v},{s}"),
    "line 2: the tick volume is negative": format_lines(row="{t},{o},{h},{l},{c},-{v},{s}"),
    "line 4: '2024-02-30 21:00' is not a date": replace_line(4, "2024-02-30 21:00,1.1,1.1001,1.0999,1.1,1,1"),
    "line 4: '' is not a date": replace_line(4, ",1.1,1.1001,1.0999,1.1,1,1"),
    "line 58: the dates step back .* swapped": format_lines(
        time_format=lambda t: t.strftime("%Y-%d-%m %H:%M" if t.day <= 12 else "%Y-%m-%d %H:%M")
    ),
    "no column holds dates": format_lines(row="2{i:04},{o},{h},{l},{c},{v},{s}", header=HEADER.removeprefix("time")),
    "several symbols .x, y.": format_lines(
        row="{t}" + ",{o},{h},{l},{c}" * 2, header="t" + "".join(f",{p}_{s}" for s in "XY" for p in PRICE_COLUMNS)
    ),
    "lost their hours": format_lines(time_format="%Y-%m-%d"),
    "no column is named low": format_lines(row="{t},{o},{h},{c},{v}", header="time,open,high,close,volume"),
    "decimals or thousands": [HEADER, *[f'2024-01-1{i},"38,120","38,125","38,110","38,121",1,1' for i in range(5)]],
    "uneven times": format_lines(replace(BARS, time=START + np.cumsum(np.arange(120) * 7 % 53 + 1))),
    "too few bars": format_lines()[:2],
    "header but no bars": [HEADER],
    "empty": [""],
    "binary": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "truncated": gzip.compress("\n".join(format_lines()).encode())[:-30],
    "nested": gzip.compress(gzip.compress(gzip.compress(b"x"))),
}


@pytest.mark.parametrize("reason", REJECTED)
def test_rejections_name_the_reason(write_file, reason):
    with pytest.raises(NeuroNetError, match=reason):
        read_bars(write_file(REJECTED[reason]))


def test_files_of_one_symbol_are_joined_and_others_are_not(write_file):
    first, second = (
        write_file(format_lines(BARS[:71]), "EURUSD_a.csv"),
        write_file(format_lines(BARS[63:]), "eurusd.m_b.csv"),
    )
    assert_same_bars(read_bars([second, first]))
    assert_same_bars(read_bars(first.parent / "[Ee][Uu][Rr]*_[ab].csv", timeframe="H4"), BARS.resample("H4"))
    gbpusd_path = write_file(format_lines(BARS[71:]), "GBPUSD.csv")
    assert {name: len(bars) for name, bars in read_symbols([first, gbpusd_path, second]).items()} == {
        "EURUSD": 120,
        "GBPUSD": 49,
    }
    with pytest.raises(NeuroNetError, match="one symbol"):
        read_bars([first, gbpusd_path], symbol="EURUSD")
    other = replace(BARS, **{name: getattr(BARS, name) + 0.17 for name in PRICE_COLUMNS})
    for part in (other[71:], other[50:]):
        with pytest.raises(NeuroNetError, match="not one series"):
            read_bars([first, write_file(format_lines(part))])
    hourly = write_file(format_lines(BARS[70:].resample("H1")))
    with pytest.raises(NeuroNetError, match="set --timeframe H1"):
        read_bars([first, hourly])
    assert_same_bars(read_bars([first, hourly], timeframe="H1"), BARS.resample("H1"))
    write_bars(replace(BARS[71:], synthetic=True), hourly)
    with pytest.raises(NeuroNetError, match="synthetic"):
        read_bars([write_file(format_lines(BARS[:71]), "a.csv"), hourly])


def test_symbol_column(write_file):
    row = "{t},{o},{h},{l},{c},{v},{s}"
    path = write_file(
        format_lines(row=f"{row},EURUSD", header=f"{HEADER},symbol")
        + format_lines(BARS[:9], row=f"{row},GBPUSD", header="")
    )
    with pytest.raises(NeuroNetError, match="several symbols"):
        read_bars(path)
    assert_same_bars(read_bars(path, symbol="EURUSD"))


@pytest.mark.parametrize(
    "name, symbol",
    [
        ("EURUSD60.csv", "EURUSD"),
        ("EUR_GBP Dados.csv", "EURGBP"),
        ("DAT_MT_xauusd_M1.csv", "XAUUSD"),
        ("US500.cash_H1_2024.csv", "US500"),
        ("SBER_M5_202401020000.csv", "SBER"),
        ("AAPL.csv", "AAPL"),
        ("DATA.csv", ""),
        ("my bars.csv", ""),
    ],
)
def test_symbols_in_names(name, symbol):
    assert parse_symbol(name) == symbol


def test_rows_after_end_have_no_influence(write_file):
    coarse = replace(BARS[:60], digits=4, **{name: getattr(BARS, name)[:60].round(4) for name in PRICE_COLUMNS})
    path = write_file([*format_lines(coarse), *format_lines(BARS[60:], header=""), "2024-03-01 00:00,9,x,1,1,1,1"])
    assert_same_bars(read_bars(path, end=int(BARS.time[60])), coarse)
    assert read_bars(path, timeframe="H4", end=int(BARS.time[59])).close[-1] == coarse.close[58]
    with pytest.raises(NeuroNetError, match="no bar before 2020-01-01"):
        read_bars(path, end="2020")


def test_resampling():
    hours = BARS[1:].resample("H1")
    assert (hours.time[0], hours.open[0], hours.open[1], hours.close[1]) == (START, *BARS.open[1:3], BARS.close[3])
    assert (hours.high[1], hours.low[1]) == (BARS.high[2:4].max(), BARS.low[2:4].min())
    assert hours.tick_volume.sum() == BARS.tick_volume[1:].sum() and set(hours.spread) == {5}
    assert [format_time(t)[:10] for t in BARS.resample("W1").time] == ["2024-01-07", "2024-01-14"]
    assert format_time(BARS.resample("MN1").time[0]) == "2024-01-01T00:00:00"
    for timeframe in ("M15", "M45"):
        with pytest.raises(NeuroNetError, match="cannot be built from M30"):
            BARS.resample(timeframe)


@pytest.mark.parametrize("timeframe", ["D1", "W1", "MN1"])
def test_long_timeframes_are_recognised(write_file, timeframe):
    bars = replace(BARS, time=START // 86400 * 86400 + 86400 * np.arange(120), timeframe=86400).resample(timeframe)
    assert_same_bars(read_bars(write_file(format_lines(bars, time_format="%Y-%m-%d"))), bars)


def test_bars_command(write_file, capsys):
    path = str(write_file(format_lines()[:30] + format_lines()[33:], "EURUSD.csv"))
    assert main(["bars", path, "--json", "--from", "2024.01.12"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["rows"], summary["timeframe"], summary["gaps"], summary["symbol"]) == (109, "M30", 1, "EURUSD")
    assert summary["first"] == {"time": "2024-01-12T00:00:00"} | {
        name: getattr(BARS, name)[8] for name in PRICE_COLUMNS
    }
    assert main(["bars", path]) == 0 and "median 5 points" in capsys.readouterr().out
    for invalid_flags in (["--from", "2030"], ["--to", "01/02/2024"], ["--timeframe", "M1"], ["missing.csv"]):
        assert main(["bars", path, *invalid_flags]) == 2
        assert capsys.readouterr().err.count("\n") == 1


def test_output_escapes_characters_outside_the_code_page(write_file, monkeypatch):
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["bars", str(write_file(format_lines())), "--symbol", "Золото"]) == 0
    assert b"\\u0417" in output.buffer.getvalue()


@given(st.integers(0, 2**32), st.integers(1, 86400))
def test_times_and_timeframes_round_trip(time, seconds):
    assert parse_time(format_time(time)) == time and parse_timeframe(format_timeframe(seconds)) == seconds


@given(st.sampled_from("\t;|"), st.booleans(), st.permutations(range(7)), st.sampled_from(["", '"']), st.integers(0, 3))
def test_any_combination_of_formats(write_file, separator, commas, order, quote, title_count):
    rows = [line.split(",") for line in format_lines()]
    text = [separator.join(quote + row[i] + quote for i in order) for row in rows]
    assert_same_bars(
        read_bars(write_file(["A title"] * title_count + [line.replace(".", ",") if commas else line for line in text]))
    )


NOISE = st.one_of(st.binary(max_size=4), st.text('0123456789,;.:-e"\t\n T', max_size=12).map(str.encode))


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(st.sampled_from(list(LAYOUTS)), st.lists(st.tuples(st.integers(0, 900), st.integers(0, 30), NOISE), max_size=4))
def test_corrupt_files_give_valid_bars_or_a_one_line_error(write_file, layout, corruptions):
    content = bytearray("\n".join(LAYOUTS[layout][:30]).encode())
    for offset, length, noise in corruptions:
        content[offset : offset + length] = noise
    try:
        bars = read_bars(write_file(bytes(content)))
    except NeuroNetError as error:
        assert "\n" not in str(error)
    else:
        assert np.all(np.diff(bars.time) > 0) and np.all(bars.low > 0)
        assert np.all(bars.low <= np.minimum(bars.open, bars.close))
        assert np.all(bars.high >= np.maximum(bars.open, bars.close))
        assert all(np.isfinite(getattr(bars, name)).all() for name in COLUMNS)
