"""A fake terminal for the compiled expert: the MQL5 functions of shim.h, backed by the simulator."""

import ctypes
import itertools
import re
import shutil
from ctypes import c_char, c_double, c_int, c_long, c_uint, c_ulong

import numpy as np

from tests.mql5.compiler import SHIM
from trajectory.backtest.ledger import round_to_cents
from trajectory.backtest.simulator import Simulator, iterate_bar_rows
from trajectory.bars.timeframes import parse_time
from trajectory.orders.broker import BUY, DONE, POSITION_CLOSED, SELL

ENUM_NAMES = {
    int(first) + offset: name
    for body, first in re.findall(r"enum \w+ \{\s*(\w+ = (\d+)[^}]*)\}", SHIM.read_text())
    for offset, name in enumerate(re.findall(r"[A-Z]\w+", body))
}
ENUM_VALUES = {name: value for value, name in ENUM_NAMES.items()}
FORMAT_KINDS = {"d": "i", "u": "u", "I64d": "l", "I64u": "U", "g": "d", "f": "d", "s": "s"}
FILE_READ, FILE_WRITE, FILE_COMMON = 1, 2, 4096
INVALID_FILL = 10030
String = c_char * 512


def define_structure(*groups):
    fields = [(name, data_type) for data_type, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


Argument = define_structure((c_long, "kind integer"), (c_double, "real"))
Tick = define_structure((c_long, "time"), (c_double, "bid ask"))
Result = define_structure((c_uint, "retcode"))
Request = define_structure(
    (c_int, "action"),
    (c_ulong, "magic order"),
    (String, "symbol"),
    (c_double, "volume price stoplimit sl tp"),
    (c_ulong, "deviation"),
    (c_int, "type type_filling type_time"),
    (c_long, "expiration"),
    (String, "comment"),
    (c_ulong, "position position_by"),
)
RATES_DTYPE = np.dtype(
    [("time", "i8"), *((name, "f8") for name in ("open", "high", "low", "close")), ("tick_volume", "i8"), ("", "V16")]
)
Callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(Argument), c_int, ctypes.POINTER(Argument))
_library_numbers = itertools.count()


def view_memory(address, size, dtype):
    return np.frombuffer((c_char * size).from_address(address), dtype)


def create_onnx_model(content):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options)
    return lambda bars, account: session.run(None, {"bars": bars, "account": account})[0]


class ExpertHost:
    """Runs the library on `bars`. `model(bars, account)` replaces the embedded ONNX model if it is given.

    The inputs are those of the .set file, with `inputs` applied. `directory` is the terminal's Common\\Files.
    """

    def __init__(self, library_path, directory, bars, terms, deposit=10_000, model=None, is_live=False, **inputs):
        self.library_path, self.directory, self.bars, self.terms = library_path, directory, bars, terms
        self.model, self.is_live = model, is_live
        lines = library_path.with_suffix(".set").read_text(encoding="utf-16").splitlines()
        self.inputs = dict(line.split("||")[0].split("=", 1) for line in lines) | inputs
        self.simulator = Simulator(deposit, terms)
        self.market = self.simulator.get_market(terms.symbol)
        self.properties = {
            "SERIES_SYNCHRONIZED": True,
            "ACCOUNT_LOGIN": 5001,
            "ACCOUNT_TRADE_MODE": "ACCOUNT_TRADE_MODE_DEMO",
            "ACCOUNT_MARGIN_MODE": f"ACCOUNT_MARGIN_MODE_RETAIL_{'HEDGING' if terms.hedging else 'NETTING'}",
            "ACCOUNT_FIFO_CLOSE": False,
            "ACCOUNT_CURRENCY": terms.currency,
            "SYMBOL_VOLUME_MIN": terms.volume_min,
            "SYMBOL_VOLUME_MAX": terms.volume_max,
            "SYMBOL_VOLUME_STEP": terms.volume_step,
            "SYMBOL_VOLUME_LIMIT": terms.volume_limit,
            "SYMBOL_TRADE_TICK_SIZE": terms.tick_size or terms.point,
            "SYMBOL_TRADE_CONTRACT_SIZE": terms.contract_size,
            "SYMBOL_TRADE_STOPS_LEVEL": terms.stops_level,
            "SYMBOL_TRADE_EXEMODE": "SYMBOL_TRADE_EXECUTION_MARKET",
            "SYMBOL_FILLING_MODE": 2,
            "SYMBOL_CURRENCY_PROFIT": terms.currency_profit,
        }
        self.index = 0  # of the unfinished bar
        self.history_limit = len(bars)  # the number of closed bars that the terminal has loaded
        self.quote_age = 0
        self.foreign_tickets = set()
        self.intercept_request = lambda request, execute: execute()  # returns the trade return code
        self.global_variables, self.messages, self.requests, self.is_removed = {}, [], [], False
        self._files, self._shapes, self._error, self._callback = {}, {}, None, Callback(self._dispatch)

    def start(self, is_new_process=True):
        """Call OnInit and return whether it succeeded. Only a new process resets the expert's global variables."""
        if is_new_process:
            path = shutil.copy(self.library_path, self.directory / f"{next(_library_numbers)}.so")
            self.library = ctypes.CDLL(str(path))
        ctypes.c_void_p.in_dll(self.library, "host_callback").value = ctypes.cast(self._callback, ctypes.c_void_p).value
        String.in_dll(self.library, "_Symbol").value = self.terms.symbol.encode()
        c_int.in_dll(self.library, "_Digits").value = self.terms.digits
        source = self.library_path.with_suffix(".mq5").read_text()
        input_types = {name: data_type for data_type, name in re.findall(r"^input (\w+) +(\w+)", source, re.MULTILINE)}
        assert input_types.keys() == self.inputs.keys()
        conversions = {"double": (c_double, float), "long": (c_long, int), "int": (c_int, int)}
        for name, value in self.inputs.items():
            data_type, convert = conversions.get(input_types[name], (String, str.encode))
            data_type.in_dll(self.library, name).value = convert(value)
        if is_failed := self._call_handler("OnInit"):
            self.stop()
        return not is_failed

    def stop(self):
        self._call_handler("OnDeinit", 0)
        assert not self._files

    def send_tick(self, delay=0):
        """Call OnTick at the current price, `delay` seconds after the last event."""
        self.market.time += delay
        if not self.is_removed:
            self._call_handler("OnTick")

    def run(self, start, end=None, spreads=None, after_open=None):
        """Send each bar's first and last tick. `after_open(index)` replaces the first."""
        bars, symbol = self.bars[:end], self.terms.symbol
        rows = iterate_bar_rows(bars, bars.spread if spreads is None else spreads[:end], start)
        for self.index, (time, price, spread, *rest) in enumerate(rows, start):  # noqa: B020
            self.simulator.open_bar(symbol, time, price, spread)
            after_open(self.index) if after_open else self.send_tick()
            self.market.time = time
            self.simulator.close_bar(symbol, *rest, bars.timeframe)
            self.send_tick()

    def _call_handler(self, name, *arguments):
        result = getattr(self.library, name)(*arguments)
        if self._error:
            raise self._error
        return result

    def _dispatch(self, name, arguments, count, result):
        try:
            self._kinds, values = "", []
            for argument in arguments[:count]:
                kind, value = chr(argument.kind), argument.integer
                self._kinds += kind
                if kind == "s":
                    value = ctypes.string_at(value).decode()
                values.append(argument.real if kind == "d" else ENUM_NAMES[value] if kind == "e" else value)
            value = getattr(self, name.decode())(*values) or 0
        except BaseException as error:  # an exception cannot cross the C++ frames
            self._error, value = self._error or error, 0
        if name.endswith((b"String", b"StringFormat")) and name != b"FileWriteString":
            self._text = ctypes.create_string_buffer(str(value or "").encode())
            value = ctypes.addressof(self._text)
        value = ENUM_VALUES[value] if isinstance(value, str) else value
        result[0].integer, result[0].real = int(value), value

    # The MQL5 functions.

    def Print(self, *values):
        self.messages.append("".join(map(str, values)))

    Alert = Print

    def StringFormat(self, template, *values):
        specifiers = re.findall(r"%(?:\.\d+)?(I64[du]|[a-z])", template)
        assert "s" + "".join(FORMAT_KINDS[specifier] for specifier in specifiers) == self._kinds, template
        return re.sub("%(I64[du]|u)", "%d", template) % values

    NormalizeDouble, StringFind, StringToTime = map(staticmethod, (round, str.find, parse_time))

    def StringToDouble(self, text):
        return float(text or 0)

    def StringToInteger(self, text):
        return int(text or 0)

    def ExpertRemove(self):
        self.is_removed = True

    def Sleep(self, milliseconds):
        pass

    def MQLInfoInteger(self, name):
        return not self.is_live

    def TimeCurrent(self):
        return self.market.time or int(self.bars.time[0])

    def TimeTradeServer(self):
        return self.market.time + self.quote_age

    def PeriodSeconds(self):
        return self.bars.timeframe

    def GlobalVariableCheck(self, name):
        return name in self.global_variables

    def GlobalVariableGet(self, name):
        return self.global_variables[name]

    def GlobalVariableSet(self, name, value):
        assert len(name) <= 63
        self.global_variables[name] = value
        return 1

    def GlobalVariableTemp(self, name):
        return self.GlobalVariableSet(name, 0.0)

    def GlobalVariableDel(self, name):
        del self.global_variables[name]

    def FileOpen(self, name, flags, delimiter):
        assert flags & FILE_COMMON
        path, handle = self.directory / name, max(self._files, default=0) + 1
        if flags & FILE_WRITE:
            path.touch()
            self._files[handle] = path.open("r+" if flags & FILE_READ else "w", newline="\r\n")
        elif path.exists():  # the fields in reverse order, each with whether it ends its line
            rows = [line.split(chr(delimiter)) for line in path.read_text().splitlines()]
            self._files[handle] = [(text, index == len(row)) for row in rows for index, text in enumerate(row, 1)][::-1]
        return handle if handle in self._files else -1

    def FileSeek(self, handle, offset, origin):
        self._files[handle].seek(offset, 2)

    def FileWriteString(self, handle, text):
        return self._files[handle].write(text)

    def FileReadString(self, handle):
        text, self._is_line_end = self._files[handle].pop() if self._files[handle] else ("", True)
        return text

    def FileIsEnding(self, handle):
        return not self._files[handle]

    def FileIsLineEnding(self, handle):
        return self._is_line_end

    def FileFlush(self, handle):
        self._files[handle].flush()

    def FileClose(self, handle):
        if not isinstance(file := self._files.pop(handle), list):
            file.close()

    def iTime(self, symbol, shift):
        return int(self.bars.time[self.index - shift])

    def CopyRates(self, symbol, start, count, address, size):
        end = self.index - start + 1
        bars = self.bars[max(end - min(count, self.history_limit), 0) : end]
        rates = view_memory(address, size, RATES_DTYPE)[: len(bars)]
        for name in RATES_DTYPE.names[:6]:
            rates[name] = getattr(bars, name)
        return len(bars) or -1

    def SymbolInfoTick(self, symbol, address):
        tick = Tick.from_address(address)
        tick.time, tick.bid, tick.ask = self.market.time, self.market.bid, self.market.ask
        return True

    def SymbolInfoDouble(self, name):
        return self.properties[name]

    SymbolInfoInteger = SymbolInfoString = AccountInfoInteger = AccountInfoString = SeriesInfoInteger = SymbolInfoDouble

    def AccountInfoDouble(self, name):
        return self.simulator.get_funds()[("ACCOUNT_BALANCE", "ACCOUNT_EQUITY", "ACCOUNT_MARGIN_FREE").index(name)]

    def PositionsTotal(self):
        return len(self.market.positions)

    def PositionGetTicket(self, index):
        return self.PositionSelectByTicket(self.market.positions[-1 - index].ticket) and self._position.ticket

    def PositionSelect(self, symbol):
        return self.market.positions and self.PositionGetTicket(0)

    def PositionSelectByTicket(self, ticket):
        self._position = next((position for position in self.market.positions if position.ticket == ticket), None)
        return self._position is not None

    def PositionGetDouble(self, name):
        position = self._position
        match name.removeprefix("POSITION_"):
            case "PROFIT":
                return round_to_cents(self.market.compute_profit(position))
            case "TYPE":
                return "POSITION_TYPE_BUY" if position.side == BUY else "POSITION_TYPE_SELL"
            case "MAGIC":
                return self._get_magic(position.ticket)
            case field:
                aliases = {"VOLUME": "lots", "PRICE_OPEN": "price", "TIME_UPDATE": "update_time"}
                return getattr(position, aliases.get(field, field.lower()))

    PositionGetInteger = PositionGetString = PositionGetDouble

    def _get_magic(self, ticket):
        return 0 if ticket in self.foreign_tickets else int(self.inputs["Magic"])

    def HistorySelect(self, start, end):
        self._deal_tickets = [
            number for number, deal in enumerate(self.simulator.deals, 1) if start <= deal.time <= end
        ]
        return True

    def HistoryDealsTotal(self):
        return len(self._deal_tickets)

    def HistoryDealGetTicket(self, index):
        return self._deal_tickets[index]

    def HistoryDealGetDouble(self, ticket, name):
        deal = self.simulator.deals[ticket - 1]
        if name == "DEAL_REASON":
            return "DEAL_REASON_EXPERT" if deal.reason == "order" else "DEAL_REASON_SL"
        return self._get_magic(deal.ticket) if name == "DEAL_MAGIC" else getattr(deal, name[5:].lower())

    HistoryDealGetInteger = HistoryDealGetString = HistoryDealGetDouble

    def OrderCalcMargin(self, lots, price, address):
        c_double.from_address(address).value = lots * self.terms.compute_margin(price, self.market.price_unit_value)
        return True

    def OrderCalcProfit(self, order_type, lots, open_price, close_price, address):
        assert order_type == "ORDER_TYPE_BUY"
        value = self.terms.compute_price_unit_value(close_price, self.market.time)
        c_double.from_address(address).value = round_to_cents(lots * (close_price - open_price) * value)
        return True

    def OrderSend(self, request_address, result_address):
        request = Request.from_buffer_copy(Request.from_address(request_address))
        assert (request.symbol.decode(), request.magic) == (self.terms.symbol, int(self.inputs["Magic"]))
        self.requests.append(request)
        code = Result.from_address(result_address).retcode = self.intercept_request(
            request, lambda: self._execute_request(request)
        )
        return code == DONE

    def _execute_request(self, request):
        if request.position and not self.PositionSelectByTicket(request.position):
            return POSITION_CLOSED
        if ENUM_NAMES[request.action] == "TRADE_ACTION_SLTP":
            levels = (request.sl, self._position.sl), (request.tp, self._position.tp)
            return self.simulator.modify([self._position], *(None if new == old else new for new, old in levels))
        side = BUY if ENUM_NAMES[request.type] == "ORDER_TYPE_BUY" else SELL
        assert request.price == (self.market.ask if side == BUY else self.market.bid)
        if ENUM_NAMES[request.type_filling] != "ORDER_FILLING_IOC":
            return INVALID_FILL
        if not request.position:
            return self.simulator.open(self.terms.symbol, side, request.volume, request.sl, request.tp)
        assert side == -self._position.side
        return self.simulator.close(self._position, request.volume)

    def OnnxCreateFromBuffer(self, address, size):
        self.model = self.model or create_onnx_model(ctypes.string_at(address, size))
        return 1

    def OnnxSetInputShape(self, index, address, size):
        self._shapes[index] = view_memory(address, size, np.uint64).tolist()
        return True

    def OnnxSetOutputShape(self, index, address, size):
        return view_memory(address, size, np.uint64).tolist() == [1, 6]

    def OnnxRun(self, bar_address, bar_size, account_address, account_size, action_address, action_size):
        bars = view_memory(bar_address, bar_size, np.float64).reshape(self._shapes[0])
        account = view_memory(account_address, account_size, np.float64).reshape(self._shapes[1])
        view_memory(action_address, action_size, np.float32)[:] = np.ravel(self.model(bars, account))
        return True
