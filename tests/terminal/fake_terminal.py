"""A strict fake of the MetaTrader5 module, backed by the simulator.

Time advances only in `sleep`, which moves the market to the next bar's open and raises KeyboardInterrupt after the last
bar. `hook(name)` runs before every call, and `script` holds the handlers of the next order requests.
"""

import fnmatch
from bisect import bisect_left
from types import SimpleNamespace as Record

import numpy as np

from trajectory.backtest.simulator import Simulator, iterate_bar_rows
from trajectory.bars.series import COLUMNS
from trajectory.orders.broker import BUY, DONE, SELL
from trajectory.terminal.connection import RATES_DTYPE, TIMEFRAME_CODES
from trajectory.terms.costs import compute_spreads

FLOATS = "volume", "price", "sl", "tp"
INTEGERS = "action", "type", "magic", "position", "deviation", "type_filling", "type_time"
INSTALLATION_DIRECTORY = "/opt/MetaTrader 5"
STALE_BAR_COUNT = 100
DEAL_REASONS = {"order": 3, "sl": 4, "tp": 5, "stop out": 6, "end": 0}


def convert_bars_to_rates(bars):
    rates = np.zeros(len(bars), RATES_DTYPE)
    for name in COLUMNS:
        rates[name] = getattr(bars, name)
    return rates


class ProcessKilled(BaseException):
    """Simulates an abrupt end of the process."""


class ApiFailure(Exception):
    """The call returns None, with these arguments as `last_error()`."""


def api_method(method):
    def call_api(self, *args, **keywords):
        self.hook(method.__name__)
        try:
            if not (self.initialized and self.process.is_alive) or self.current_time < self.pipe_broken_until:
                self.initialized = False
                raise ApiFailure(-10004, "No IPC connection")
            self.error = 1, "Success"
            return method(self, *args, **keywords)
        except ApiFailure as failure:
            self.error = failure.args
            return None

    return call_api


class FakeProcess:
    def __init__(self, executable):
        self.info, self.is_alive = {"exe": executable}, True

    def is_running(self):
        return self.is_alive


class FakeTerminal:
    def __init__(self, markets, start, deposit=10_000.0):
        """`markets` are (bars, terms) pairs on one clock; bar `start` is the first to open while the program runs."""
        self.terms = {terms.symbol: terms for _, terms in markets}
        self.simulator = Simulator(deposit, *self.terms.values())
        self.timeframe = markets[0][0].timeframe
        self.rates, self.rows, self.row = {}, {}, {}
        for bars, terms in markets:
            self.rates[terms.symbol] = convert_bars_to_rates(bars)
            self.rows[terms.symbol] = iterate_bar_rows(bars, compute_spreads(bars, terms), start - 1)
        self.now, self.last = start - 2, len(markets[0][0]) - 1
        self.current_time, self.error, self.initialized = 0.0, (1, "Success"), False
        self.login, self.server, self.trade_mode, self.algo_trading = 5001, "Broker-Demo", 0, True
        self.maxbars, self.filling_mask, self.execution = 100_000, 2, 2
        self.pipe_broken_until = self.offline_until = 0.0
        self.seconds_per_bar = 0.0  # the minimum time between two bars
        self.quotes_frozen = self.drops_stops = self.lags = False
        self.process, self.launch_count = FakeProcess(f"{INSTALLATION_DIRECTORY}/terminal64.exe"), 0
        self.fifo_close, self.account_may_trade = False, True
        self.symbol_overrides = {}  # by symbol, fields of `symbol_info`
        self.trading_delay = 0.0  # seconds for which each bar is quoted before it can be traded
        self.history_fails_until = self.history_stale_until = 0.0
        self.history_loaded_from = lambda: 0  # the index of the oldest bar that has been loaded
        self.minute_rates = np.empty(0, RATES_DTYPE)  # served for M1 if the market's timeframe is longer
        self.hook = lambda name: None
        self.script, self.requests, self.scheduled, self.working_orders = [], [], [], []
        self.magics, self.history, self.history_times, self.stale_positions = {}, [], [], None
        self._advance_bar()

    def monotonic(self):
        return self.current_time

    def sleep(self, seconds):
        self.current_time += seconds
        self.hook("sleep")
        for task in [task for task in self.scheduled if task[0] <= self.current_time]:
            self.scheduled.remove(task)
            task[1]()
        if self.current_time >= self.bar_opened + self.seconds_per_bar and not self.quotes_frozen:
            self._advance_bar()

    def _advance_bar(self):
        for symbol, row in self.row.items():
            self.simulator.close_bar(symbol, *row[3:], self.timeframe)
        if self.now == self.last:
            self.row.clear()
            raise KeyboardInterrupt
        self.now, self.bar_opened = self.now + 1, self.current_time
        for symbol, rows in self.rows.items():
            self.row[symbol] = next(rows)
            self.simulator.open_bar(symbol, *self.row[symbol][:3])

    def process_iter(self, attributes):
        others = [FakeProcess(None), FakeProcess("/opt/Other Broker/terminal64.exe")]
        return [*others, self.process] if self.process.is_alive else others

    def initialize(self, path=None, /, *, login=None, password=None, server=None, timeout=60_000, portable=False):
        self.hook("initialize")
        if not self.process.is_alive:
            self.process, self.launch_count = FakeProcess(self.process.info["exe"]), self.launch_count + 1
        self.initialized = self.current_time >= self.pipe_broken_until
        self.error = (1, "Success") if self.initialized else (-10003, "IPC initialize failed")
        return self.initialized

    def shutdown(self):
        self.initialized = False

    def last_error(self):
        return self.error

    @api_method
    def terminal_info(self):
        online = self.current_time >= self.offline_until
        return Record(
            connected=online, trade_allowed=self.algo_trading, tradeapi_disabled=False, maxbars=self.maxbars,
            path=INSTALLATION_DIRECTORY,
        )  # fmt: skip

    @api_method
    def account_info(self):
        terms = next(iter(self.terms.values()))
        balance, equity, free = self.simulator.get_funds()
        return Record(
            login=self.login, server=self.server, trade_mode=self.trade_mode, margin_mode=2 if terms.hedging else 0,
            currency=terms.currency, leverage=100, balance=balance, equity=equity, margin_free=free,
            margin_so_mode=0, margin_so_so=terms.stop_out, trade_allowed=self.account_may_trade, trade_expert=True,
            fifo_close=self.fifo_close,
        )  # fmt: skip

    @api_method
    def symbol_select(self, symbol, enable, /):
        return symbol in self.terms

    @api_method
    def symbols_get(self, group, /):
        return tuple(self.symbol_info(name) for name in fnmatch.filter(self.terms, group))

    @api_method
    def symbol_info(self, symbol, /):
        market = self._get_market(symbol)
        terms = market.terms
        info = Record(
            name=symbol, trade_mode=4, digits=terms.digits, point=terms.point,
            trade_tick_size=terms.tick_size or terms.point,
            trade_tick_value=market.price_unit_value * (terms.tick_size or terms.point),
            trade_contract_size=terms.contract_size,
            trade_calc_mode=0 if terms.currency_base else 4, currency_base=terms.currency_base or terms.currency_profit,
            currency_profit=terms.currency_profit, currency_margin=terms.currency_base or terms.currency_profit,
            volume_min=terms.volume_min, volume_step=terms.volume_step, volume_max=terms.volume_max,
            volume_limit=terms.volume_limit, trade_stops_level=int(terms.stops_level),
            trade_freeze_level=int(terms.freeze_level), swap_mode={"points": 1, "money": 4}[terms.swap_mode],
            swap_long=terms.swap_long, swap_short=terms.swap_short, swap_rollover3days=terms.swap_rollover3days,
            margin_hedged=terms.margin_hedged * terms.contract_size, margin_hedged_use_leg=terms.margin_hedged_use_leg,
            filling_mode=self.filling_mask, trade_exemode=self.execution,
        )  # fmt: skip
        return Record(**vars(info) | self.symbol_overrides.get(symbol, {}))

    @api_method
    def symbol_info_tick(self, symbol, /):
        market = self._get_market(symbol)
        ticks = 0 if self.quotes_frozen else int(self.current_time - self.bar_opened)  # the price repeats every second
        return Record(time=market.time, time_msc=1000 * market.time + ticks, bid=market.bid, ask=market.ask)

    @api_method
    def order_calc_margin(self, kind, symbol, volume, price, /):
        self._check_types({"type": kind, "volume": volume, "price": price})
        market = self._get_market(symbol)
        return round(
            volume * market.terms.compute_margin(price, market.terms.compute_price_unit_value(price, market.time)), 2
        )

    @api_method
    def copy_rates_from_pos(self, symbol, timeframe, position, count, /):
        if count >= self.maxbars:
            raise ApiFailure(-2, "Terminal: Invalid params")
        end = (
            min(self.now + 1, len(self.rates.get(symbol, ())))
            - position
            - (STALE_BAR_COUNT if self.current_time < self.history_stale_until else 0)
        )
        return self._select_rates(symbol, timeframe, end - count, end)

    @api_method
    def copy_rates_range(self, symbol, timeframe, first, last, /):
        if type(first) is not int or type(last) is not int or first < 0:
            raise ApiFailure(-2, "Invalid arguments")
        assert first, "the package sends an uninitialised value for timestamp 0"
        if timeframe == 1 and self.timeframe > 60:
            return self.minute_rates[slice(*self.minute_rates["time"].searchsorted([first, last + 1]))]
        if (last - first) // self.timeframe >= self.maxbars:
            raise ApiFailure(-2, "Terminal: Invalid params")
        times = self.rates[self._get_market(symbol).terms.symbol]["time"]
        rates = self._select_rates(symbol, timeframe, *times.searchsorted([first, last + 1]))
        return rates if len(rates) else None

    def _select_rates(self, symbol, timeframe, first, end):
        self._get_market(symbol)
        if timeframe not in TIMEFRAME_CODES.values():
            raise ApiFailure(-2, "Terminal: Invalid params")
        if self.current_time < self.history_fails_until:
            raise ApiFailure(-1, "Terminal: Call failed")
        first = max(first, self.now + 1 - self.maxbars, self.history_loaded_from())
        rates = self.rates[symbol][first : min(end, self.now + 1)].copy()
        if len(rates) and end > self.now:  # the unfinished bar has had one tick
            rates["high"][-1] = rates["low"][-1] = rates["close"][-1] = rates["open"][-1]
            rates["tick_volume"][-1] = 1
        return rates

    @api_method
    def positions_get(self, *, symbol):
        return self._list_positions(symbol) if self.stale_positions is None else self.stale_positions

    def _list_positions(self, symbol):
        return tuple(
            Record(
                ticket=p.ticket, identifier=p.ticket, type=int(p.side == SELL), magic=self.magics[p.ticket],
                volume=p.lots, price_open=p.price, sl=p.sl, tp=p.tp, swap=p.swap, time=p.time,
                time_update=p.update_time, profit=self._get_market(symbol).compute_profit(p),
            )
            for p in reversed(self._get_market(symbol).positions)  # no order is promised
        )  # fmt: skip

    @api_method
    def orders_get(self, *, symbol):
        return tuple(Record(magic=request["magic"]) for request in self.working_orders if request["symbol"] == symbol)

    @api_method
    def history_deals_get(self, first, last, /):
        if type(first) is not int or type(last) is not int:
            raise ApiFailure(-2, "Invalid arguments")
        for deal in self.simulator.deals[len(self.history) :]:
            self.history_times.append(deal.time)
            self.history.append(
                Record(
                    ticket=len(self.history) + 1, symbol=deal.symbol, type=int((deal.side == BUY) != deal.entry),
                    volume=deal.lots, price=deal.price, position_id=deal.ticket, magic=self.magics[deal.ticket],
                    reason=DEAL_REASONS[deal.reason], profit=deal.profit, swap=deal.swap, commission=deal.commission,
                    fee=0.0, time=deal.time, entry=int(not deal.entry),
                )
            )  # fmt: skip
        return tuple(self.history[bisect_left(self.history_times, first) : bisect_left(self.history_times, last + 1)])

    @api_method
    def order_send(self, request, /):
        self._check_types(request)
        self.requests.append(dict(request))
        if self.current_time < self.offline_until:
            code = 10031
        elif not self.algo_trading:
            code = 10027
        elif self.current_time < self.bar_opened + self.trading_delay:
            code = 10018
        else:
            code = self.script.pop(0)(self, request) if self.script else self.execute_order(request)
        return Record(retcode=code, comment="Request executed" if code == DONE else "Not executed")

    def execute_order(self, request):
        """Execute `request` as the server would and return the return code."""
        market = self._get_market(request["symbol"])
        position = next((p for p in market.positions if p.ticket == request.get("position")), None)
        if "position" in request and position is None:
            return 10036
        sl, tp = request.get("sl", 0.0), request.get("tp", 0.0)
        if request["action"] == 6:
            if (sl, tp) == (position.sl, position.tp):
                return 10025
            return self.simulator.modify(
                [position], None if sl == position.sl else sl, None if tp == position.tp else tp
            )
        side, filling = SELL if request["type"] else BUY, request.get("type_filling", 0)
        if self.execution >= 2 and not (self.filling_mask & 1 << filling if filling < 2 else self.execution == 3):
            return 10030
        if self.execution < 2 and request.get("price") != (market.ask if side == BUY else market.bid):
            return 10004
        if self.lags and self.stale_positions is None:
            self.stale_positions = self._list_positions(request["symbol"])
            self.scheduled.append((self.current_time + 1, lambda: setattr(self, "stale_positions", None)))
        if position:
            return self.simulator.close(position, request["volume"]) if side != position.side else 10013
        code = self.simulator.open(
            request["symbol"], side, request["volume"], *((0, 0) if self.drops_stops else (sl, tp))
        )
        for position in market.positions:
            self.magics.setdefault(position.ticket, request.get("magic", 0))
        return code

    def _get_market(self, symbol):
        if symbol not in self.terms:
            raise ApiFailure(-4, "Terminal: Not found")
        return self.simulator.get_market(symbol)

    def _check_types(self, request):
        for name, value in request.items():
            is_valid = isinstance(value, float) if name in FLOATS else type(value) is int or name not in INTEGERS
            if not is_valid or (name in ("symbol", "comment") and len(value) > 29):
                raise ApiFailure(-2, f'Invalid "{name}" argument')
