// An expert advisor written by `neuronet export`. It has two modes:
//   - It runs the embedded ONNX agent on each closed bar, with the order rule and the limits of `neuronet trade`.
//   - If SignalFile is set, it replays a report's signals.csv in the Strategy Tester.
// Both write a decision log to the terminal's Common\Files directory, which `neuronet reconcile` reads.
#property description "Trades a neuronet agent, or replays a neuronet back-test"
#property version "1.00"

//$DEFINITIONS

input double Deposit = 0.0;              // Money at stake (0: the model's deposit, or the balance if less)
input double MaxLots = 0.0;              // Largest position (0: the model's, in proportion to Deposit)
input long   Magic = 770103;             // Magic number of this expert's positions
input long   RealAccount = 0;            // Account number, required to trade a real account
input double MaxDailyLoss = 5.0;         // Daily loss limit, in percent of Deposit
input double MaxSpread = 0.0;            // Widest spread for an entry, in points (0: the default)
input double MaxQuoteAge = 30.0;         // Oldest quote for an entry, in seconds
input double MaxEntryDelay = 3600.0;     // Seconds after a decision during which its entry is retried
input int    Deviation = 10;             // Slippage under instant execution, in points
input string TradedSymbol = TRADED_SYMBOL; // The chart's symbol must contain this text
input string SignalFile = SIGNAL_FILE;   // signals.csv in Common\Files to replay (empty: run the model)
input string SignalSymbol = SIGNAL_SYMBOL; // Replay the rows with this symbol
input long   SignalSeed = SIGNAL_SEED;   // Replay the rows with this seed

#define SIDE_BUY           1
#define SIDE_SELL          (-1)
#define BAR_FIELD_COUNT    6
#define ACCOUNT_INPUT_SIZE       10
#define ACTION_SIZE        6
#define MAX_POSITION_COUNT 512
#define DAY_SECONDS        86400
#define STATE_LIFETIME     (7 * DAY_SECONDS)  // an older saved state does not fix the deposit

// The limits and timeouts of `neuronet trade`.
#define MAX_SPREAD_FACTOR       5    // the default MaxSpread, in typical spreads
#define MAX_ATTEMPTS            3    // for one request, after requotes
#define MAX_CONFIRMATION_POLLS  20
#define POLL_MILLISECONDS       250
#define PENDING_TIMEOUT_SECONDS 180
#define RETRY_SECONDS           30   // between attempts to close or protect a position
#define MAX_BACKOFF_SECONDS     60   // between attempts to apply a decision
#define MIN_ATTEMPTS_PER_BAR    12

// The result of one decision, numbered as in neuronet's reports.
enum Outcome
{
   OUTCOME_TRADED, OUTCOME_HELD, OUTCOME_CHOSE_FLAT, OUTCOME_BELOW_MINIMUM_LOT, OUTCOME_BAD_STOPS,
   OUTCOME_NO_MARGIN, OUTCOME_REFUSED
};

// Indices into State, which is saved in the terminal's global variables and survives a restart.
enum StateField
{
   STATE_DECIDED_BAR, STATE_DEPOSIT_INPUT, STATE_DEPOSIT, STATE_RESERVE, STATE_PREVIOUS_BALANCE,
   STATE_PREVIOUS_EQUITY, STATE_DAY, STATE_DAY_EQUITY, STATE_DAY_FLOATING, STATE_IS_HALTED, STATE_LAST_SL,
   STATE_PENDING_TIME, STATE_PENDING_DEAL_COUNT, STATE_PENDING_LOTS, STATE_IS_PENDING_AMBIGUOUS, STATE_FIELD_COUNT
};

struct OpenPosition
{
   ulong  ticket;
   int    side;
   double lots;
   double price;
   double sl;
   double tp;
   long   open_time;
   long   update_time;
   double floating_profit;
};

// A row of signals.csv. A row without levels can only reduce the position.
struct SignalRow
{
   long   time;
   long   timeframe;
   double position;
   double sl;
   double tp;
   long   trail_after;
   bool   has_levels;
};

OpenPosition Positions[MAX_POSITION_COUNT];  // this expert's, oldest first
int          PositionCount = 0;
MqlTick      Quote = {};
double       State[STATE_FIELD_COUNT];
double       RuleMaxLots = 0.0;
double       RuleMaxTP = 0.0;                // in points of the chart's symbol
double       RuleMaxSL = 0.0;
double       PointsPerUnit = 1.0;
long         LoginNumber = 0;
bool         IsLive = false;                 // the limits apply only outside the tester, as in `neuronet test`
bool         IsReplay = false;
bool         IsHedging = false;
bool         IsInitialized = false;
bool         HasFailed = false;
bool         HasLock = false;
string       LockName = "";
bool         ShouldRetry = false;            // a request failed for a reason that can pass within the bar
long         NextRetryTime = 0;
long         RetryDelay = 0;
long         DecisionTime = 0;
long         NextWatchTime = 0;
long         DoubtStartTime = 0;
double       LastEquity = 0.0;
double       LastFloating = 0.0;
int          LogHandle = INVALID_HANDLE;
int          SignalHandle = INVALID_HANDLE;
SignalRow    CurrentSignal = {};
SignalRow    NextSignal = {};
bool         HasNextSignal = false;

//--- Log and state ----------------------------------------------------------------------------------------------------

void WriteLog(const string text)
{
   FileWriteString(LogHandle, text);
}

// Reports why the expert cannot go on. Open positions keep their SL and TP.
bool StopExpert(const string reason)
{
   if(!HasFailed && IsLive)
      Alert(EXPERT_NAME, " stopped: ", reason);
   else if(!HasFailed)  // Alert does not work in the tester
      Print(EXPERT_NAME, " stopped: ", reason);
   HasFailed = true;
   return false;
}

bool OpenLog()
{
   string name = StringFormat("%s_tester.csv", EXPERT_NAME);
   int flags = FILE_WRITE | FILE_TXT | FILE_ANSI | FILE_COMMON | FILE_SHARE_READ;
   if(IsLive)
   {
      name = StringFormat("%s_%I64d_%I64d.csv", EXPERT_NAME, LoginNumber, Magic);
      flags |= FILE_READ;  // keeps the earlier content
   }
   LogHandle = FileOpen(name, flags);
   if(LogHandle == INVALID_HANDLE)
      return StopExpert(StringFormat("cannot open the log %s in Common\\Files (error %d)", name, GetLastError()));
   FileSeek(LogHandle, 0, SEEK_END);
   WriteLog(StringFormat("start,%d,%s,%d,%d,%.17g,%d,%d,", LOG_VERSION, _Symbol, PeriodSeconds(_Period), _Digits,
                         State[STATE_DEPOSIT], IsHedging ? 1 : 0, IsReplay ? 0 : WINDOW_LENGTH));
   WriteLog(StringFormat("%.17g,%.17g,%.17g,%.17g,%d\n", RuleMaxLots, RuleMaxTP, RuleMaxSL, BAND, TRAIL_AFTER));
   return true;
}

string FormatVariableName(const int field)
{
   return StringFormat("nn_%I64d_%I64d_%s_%d", LoginNumber, Magic, _Symbol, field);
}

void LoadState()
{
   for(int field = 0; field < (int)STATE_FIELD_COUNT; field++)
   {
      const bool is_saved = IsLive && GlobalVariableCheck(FormatVariableName(field));
      State[field] = is_saved ? GlobalVariableGet(FormatVariableName(field)) : 0.0;
   }
}

void SaveState()
{
   if(!IsLive)
      return;
   for(int field = 0; field < (int)STATE_FIELD_COUNT; field++)
      GlobalVariableSet(FormatVariableName(field), State[field]);
   GlobalVariablesFlush();
}

bool AcquireLock()
{
   LockName = FormatVariableName((int)STATE_FIELD_COUNT);
   HasLock = !GlobalVariableCheck(LockName) && GlobalVariableTemp(LockName);
   if(!HasLock)
      return StopExpert(StringFormat("another copy uses Magic %I64d on %s; if none runs, delete the global variable %s",
                                     Magic, _Symbol, LockName));
   return true;
}

//--- Market and account -----------------------------------------------------------------------------------------------

bool ReadQuote()
{
   return SymbolInfoTick(_Symbol, Quote) && Quote.bid > 0.0 && Quote.ask >= Quote.bid;
}

// Selects the terminal's position at `index`, and returns its ticket if it is this expert's, else 0.
ulong SelectOwnPosition(const int index)
{
   const ulong ticket = PositionGetTicket(index);
   if(ticket == 0 || PositionGetString(POSITION_SYMBOL) != _Symbol || PositionGetInteger(POSITION_MAGIC) != Magic)
      return 0;
   return ticket;
}

int GetSelectedSide()
{
   return PositionGetInteger(POSITION_TYPE) == (long)POSITION_TYPE_BUY ? SIDE_BUY : SIDE_SELL;
}

void ReadPositions()
{
   PositionCount = 0;
   const int total = PositionsTotal();
   for(int index = 0; index < total && PositionCount < MAX_POSITION_COUNT; index++)
   {
      OpenPosition position = {};
      position.ticket = SelectOwnPosition(index);
      if(position.ticket == 0)
         continue;
      position.side = GetSelectedSide();
      position.lots = PositionGetDouble(POSITION_VOLUME);
      position.price = PositionGetDouble(POSITION_PRICE_OPEN);
      position.sl = PositionGetDouble(POSITION_SL);
      position.tp = PositionGetDouble(POSITION_TP);
      position.open_time = PositionGetInteger(POSITION_TIME);
      position.update_time = PositionGetInteger(POSITION_TIME_UPDATE);
      position.floating_profit = PositionGetDouble(POSITION_PROFIT) + PositionGetDouble(POSITION_SWAP);
      // The terminal lists positions in no fixed order: insert by open time, then by ticket.
      int slot = PositionCount;
      while(slot > 0 && (Positions[slot - 1].open_time > position.open_time ||
            (Positions[slot - 1].open_time == position.open_time && Positions[slot - 1].ticket > position.ticket)))
      {
         Positions[slot] = Positions[slot - 1];
         slot--;
      }
      Positions[slot] = position;
      PositionCount++;
   }
}

// The lots in Positions on one side.
double SumLots(const int side)
{
   double lots = 0.0;
   for(int index = 0; index < PositionCount; index++)
      if(Positions[index].side == side)
         lots += Positions[index].lots;
   return lots;
}

// Long minus short lots as the terminal reports them now. Positions is not changed.
double ReadNetLots()
{
   double lots = 0.0;
   for(int index = PositionsTotal() - 1; index >= 0; index--)
      if(SelectOwnPosition(index) != 0)
         lots += GetSelectedSide() * PositionGetDouble(POSITION_VOLUME);
   return lots;
}

bool IsOwnDeal(const ulong ticket)
{
   return HistoryDealGetString(ticket, DEAL_SYMBOL) == _Symbol && HistoryDealGetInteger(ticket, DEAL_MAGIC) == Magic;
}

int SelectDeals(const long start_time)
{
   return HistorySelect((datetime)start_time, (datetime)(start_time + 366 * DAY_SECONDS)) ? HistoryDealsTotal() : 0;
}

// The deals that this expert requested from `start_time` on. A triggered SL or TP has its magic number too.
int CountRequestedDeals(const long start_time)
{
   int count = 0;
   for(int index = SelectDeals(start_time) - 1; index >= 0; index--)
   {
      const ulong ticket = HistoryDealGetTicket(index);
      if(IsOwnDeal(ticket) && HistoryDealGetInteger(ticket, DEAL_REASON) == (long)DEAL_REASON_EXPERT)
         count++;
   }
   return count;
}

double SumRealisedProfit(const long start_time)
{
   double profit = 0.0;
   for(int index = SelectDeals(start_time) - 1; index >= 0; index--)
   {
      const ulong ticket = HistoryDealGetTicket(index);
      if(IsOwnDeal(ticket))
         profit += HistoryDealGetDouble(ticket, DEAL_PROFIT) + HistoryDealGetDouble(ticket, DEAL_SWAP) +
                   HistoryDealGetDouble(ticket, DEAL_COMMISSION);
   }
   return profit;
}

// The account money that one lot gains when the price moves by 1.0, or 0 if the terminal cannot tell.
double ComputePriceUnitValue()
{
   // The profit is rounded to cents, so a large move gives the most precise ratio.
   const double tick_size = MathMax(SymbolInfoDouble(_Symbol, SYMBOL_TRADE_TICK_SIZE), 1.0 / PointsPerUnit);
   const double move = MathMax(MathFloor(Quote.bid / 2.0 / tick_size), 1.0) * tick_size;
   double profit = 0.0;
   return OrderCalcProfit(ORDER_TYPE_BUY, _Symbol, 1.0, Quote.bid - move, Quote.bid, profit) ? profit / move : 0.0;
}

double GetMinLots()
{
   return SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_MIN);
}

double GetLotStep()
{
   return SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_STEP);
}

long CountLotSteps(const double lots)
{
   return (long)(lots / GetLotStep() + 0.5);
}

// Rounds down to whole lot steps, and to 0 below the minimum volume.
double RoundLotsDown(const double lots)
{
   const double rounded = NormalizeDouble(MathFloor(lots / GetLotStep() + 1e-6) * GetLotStep(), 8);
   return rounded >= GetMinLots() ? rounded : 0.0;
}

//--- Safety limits ----------------------------------------------------------------------------------------------------

bool IsAccountPermitted()
{
   if(!IsLive)
      return true;
   const long login = AccountInfoInteger(ACCOUNT_LOGIN);
   const long mode = AccountInfoInteger(ACCOUNT_TRADE_MODE);
   if(login != LoginNumber || (RealAccount != 0 && RealAccount != login))
      return StopExpert(StringFormat("the terminal is on account %I64d, not on the expected one", login));
   if(mode != (long)ACCOUNT_TRADE_MODE_DEMO && mode != (long)ACCOUNT_TRADE_MODE_CONTEST && RealAccount == 0)
      return StopExpert(StringFormat("account %I64d is real; to trade it, set RealAccount to its number", login));
   return true;
}

// Sets STATE_IS_HALTED once the equity, or this expert's own trading, has lost MaxDailyLoss since the server's
// midnight. Both are measured, because a transfer or another program's profit can hide a loss in the equity.
void UpdateDailyLoss()
{
   const long day = (long)Quote.time / DAY_SECONDS;
   const double realised = SumRealisedProfit(day * DAY_SECONDS);
   ReadPositions();
   double floating = 0.0;
   for(int index = 0; index < PositionCount; index++)
      floating += Positions[index].floating_profit;
   const double equity = AccountInfoDouble(ACCOUNT_EQUITY);
   if((double)day > State[STATE_DAY])
   {
      // The day starts from the previous day's last tick, so that an opening gap counts.
      State[STATE_DAY] = (double)day;
      State[STATE_DAY_EQUITY] = LastEquity != 0.0 ? LastEquity : equity;
      State[STATE_DAY_FLOATING] = LastEquity != 0.0 ? LastFloating : floating;
      State[STATE_IS_HALTED] = 0.0;
      SaveState();
   }
   LastEquity = equity;
   LastFloating = floating;
   const double loss = MathMax(State[STATE_DAY_EQUITY] - equity, State[STATE_DAY_FLOATING] - floating - realised);
   if(State[STATE_IS_HALTED] == 0.0 && loss >= State[STATE_DEPOSIT] * MaxDailyLoss / 100.0)
   {
      State[STATE_IS_HALTED] = 1.0;
      SaveState();
      Print("The daily loss of ", loss, " has reached MaxDailyLoss: no entry until the next day");
   }
}

// Why an entry must not be sent, or "" if it may be. Exits are never limited.
string FindLimitViolation(const int side, const double lots, const double sl)
{
   if(!IsLive)
      return "";
   if(!IsHedging && PositionSelect(_Symbol) && PositionGetInteger(POSITION_MAGIC) != Magic)
      return "the netting account holds a position with another magic number";
   if(sl <= 0.0)
      return "the entry has no stop loss";
   if(side * ReadNetLots() + lots > RuleMaxLots + 1e-9)
      return "the position would exceed MaxLots";
   if(State[STATE_IS_HALTED] != 0.0)
      return "the daily loss has reached MaxDailyLoss";
   if((double)((long)Quote.time - DecisionTime) > MaxEntryDelay)
      return "the decision is older than MaxEntryDelay";
   if((double)((long)TimeTradeServer() - (long)Quote.time) > MaxQuoteAge)
   {
      ShouldRetry = true;
      return "the quote is older than MaxQuoteAge";
   }
   const double max_spread = MaxSpread > 0.0 ? MaxSpread : MAX_SPREAD_FACTOR * TYPICAL_SPREAD * PointsPerUnit;
   if(NormalizeDouble((Quote.ask - Quote.bid) * PointsPerUnit, 1) > max_spread + 1e-9)
   {
      ShouldRetry = true;
      return "the spread is wider than MaxSpread";
   }
   return "";
}

//--- Requests ---------------------------------------------------------------------------------------------------------

bool IsAccepted(const uint code)
{
   return code == TRADE_RETCODE_DONE || code == TRADE_RETCODE_DONE_PARTIAL || code == TRADE_RETCODE_PLACED;
}

bool IsRequote(const uint code)
{
   return code == TRADE_RETCODE_REQUOTE || code == TRADE_RETCODE_PRICE_CHANGED || code == TRADE_RETCODE_PRICE_OFF ||
          code == TRADE_RETCODE_TOO_MANY_REQUESTS;
}

// Whether the request certainly was not executed. After any code that is neither this, accepted nor a requote (a
// timeout, no connection, an unknown code), the outcome is in doubt.
bool IsRejected(const uint code)
{
   return code == TRADE_RETCODE_REJECT || code == TRADE_RETCODE_CANCEL || code == TRADE_RETCODE_INVALID_EXPIRATION ||
          (code >= TRADE_RETCODE_INVALID && code <= TRADE_RETCODE_NO_MONEY) ||
          (code >= TRADE_RETCODE_NO_CHANGES && code <= TRADE_RETCODE_CLIENT_DISABLES_AT) ||
          code == TRADE_RETCODE_FROZEN || code == TRADE_RETCODE_INVALID_FILL ||
          (code >= TRADE_RETCODE_ONLY_REAL && code <= TRADE_RETCODE_HEDGE_PROHIBITED);
}

ENUM_ORDER_TYPE_FILLING SelectFilling()
{
   const long execution = SymbolInfoInteger(_Symbol, SYMBOL_TRADE_EXEMODE);
   const long allowed = SymbolInfoInteger(_Symbol, SYMBOL_FILLING_MODE);
   if(execution == (long)SYMBOL_TRADE_EXECUTION_REQUEST || execution == (long)SYMBOL_TRADE_EXECUTION_INSTANT ||
      (allowed & SYMBOL_FILLING_FOK) != 0)
      return ORDER_FILLING_FOK;
   return (allowed & SYMBOL_FILLING_IOC) != 0 ? ORDER_FILLING_IOC : ORDER_FILLING_RETURN;
}

uint SendRequest(MqlTradeRequest &request, const string kind, const int side)
{
   if(HasFailed || !IsAccountPermitted())
      return TRADE_RETCODE_REJECT;
   request.symbol = _Symbol;
   request.magic = (ulong)Magic;
   MqlTradeResult result = {};
   if(!OrderSend(request, result))  // true does not mean a fill, so only the return code is used
      Print("The ", kind, " request failed with return code ", result.retcode, ": ", result.comment);
   WriteLog(StringFormat("request,%I64d,%s,%d,%.17g,%.17g,%.17g,%I64u,%u\n", (long)Quote.time, kind, side,
                         request.volume, request.sl, request.tp, request.position, result.retcode));
   if(result.retcode == TRADE_RETCODE_MARKET_CLOSED || result.retcode == TRADE_RETCODE_TRADE_DISABLED ||
      IsRequote(result.retcode))
      ShouldRetry = true;
   if(IsRequote(result.retcode))
      Sleep(result.retcode == TRADE_RETCODE_TOO_MANY_REQUESTS ? 2000 : POLL_MILLISECONDS);
   return result.retcode;
}

void ClearPendingOrder()
{
   State[STATE_PENDING_TIME] = 0.0;
   State[STATE_IS_PENDING_AMBIGUOUS] = 0.0;
   DoubtStartTime = 0;
   SaveState();
}

bool HasOwnActiveOrder()
{
   for(int index = OrdersTotal() - 1; index >= 0; index--)
      if(OrderGetTicket(index) != 0 && OrderGetString(ORDER_SYMBOL) == _Symbol && OrderGetInteger(ORDER_MAGIC) == Magic)
         return true;
   return false;
}

// No order is sent twice: a requested deal stays in doubt until the history and the positions both show it, or until
// it has left no trace for PENDING_TIMEOUT_SECONDS seconds.
bool IsOrderInDoubt()
{
   if(State[STATE_PENDING_TIME] == 0.0)
      return false;
   const long now = (long)TimeCurrent();
   if(HasOwnActiveOrder())
   {
      DoubtStartTime = now;
      return true;
   }
   if(DoubtStartTime == 0)
      DoubtStartTime = now;
   const bool is_filled = State[STATE_IS_PENDING_AMBIGUOUS] == 0.0 &&
                          CountRequestedDeals((long)State[STATE_PENDING_TIME]) > (int)State[STATE_PENDING_DEAL_COUNT] &&
                          MathAbs(ReadNetLots() - State[STATE_PENDING_LOTS]) > 1e-9;
   if(!is_filled && now - DoubtStartTime < PENDING_TIMEOUT_SECONDS)
      return true;
   ClearPendingOrder();
   return false;
}

bool WaitForFill()
{
   for(int poll = 0; poll < MAX_CONFIRMATION_POLLS; poll++)
   {
      if(!IsOrderInDoubt())
         return true;
      Sleep(POLL_MILLISECONDS);
   }
   Print("An order is in doubt: no entry is sent until the server shows it or it times out");
   return false;
}

// Buys or sells `lots`: an entry if `ticket` is 0, else an exit from that position, which holds `ticket_lots`.
uint SendDeal(const int side, const double lots, const double sl, const double tp, const ulong ticket,
              const double ticket_lots)
{
   const bool should_retry_earlier = ShouldRetry;
   uint code = TRADE_RETCODE_REJECT;
   for(int attempt = 0; attempt < MAX_ATTEMPTS; attempt++)
   {
      ShouldRetry = should_retry_earlier;  // only the last attempt's result counts
      const bool is_in_doubt = IsOrderInDoubt();
      string violation = "";
      if(!ReadQuote())
         violation = "there is no valid quote";
      else if(is_in_doubt && (ticket == 0 || lots != ticket_lots))  // only a full close is harmless to repeat
         violation = "an earlier order is in doubt";
      else if(ticket == 0)
         violation = FindLimitViolation(side, lots, sl);
      else if(!PositionSelectByTicket(ticket) || PositionGetDouble(POSITION_VOLUME) != ticket_lots)
         violation = "the position has changed";
      if(violation != "")
      {
         WriteLog(StringFormat("withheld,%I64d,%s\n", (long)Quote.time, violation));
         return TRADE_RETCODE_REJECT;
      }

      MqlTradeRequest request = {};
      request.action = TRADE_ACTION_DEAL;
      request.type = side == SIDE_BUY ? ORDER_TYPE_BUY : ORDER_TYPE_SELL;
      request.volume = lots;
      request.price = side == SIDE_BUY ? Quote.ask : Quote.bid;
      request.sl = sl;
      request.tp = tp;
      request.position = ticket;
      request.deviation = (ulong)Deviation;
      request.type_filling = SelectFilling();
      request.comment = "neuronet";
      if(is_in_doubt)
         State[STATE_IS_PENDING_AMBIGUOUS] = 1.0;  // this exit must not be mistaken for the order in doubt
      else if(IsLive)
      {
         State[STATE_PENDING_TIME] = (double)(long)Quote.time;
         State[STATE_PENDING_DEAL_COUNT] = (double)CountRequestedDeals((long)Quote.time);
         State[STATE_PENDING_LOTS] = ReadNetLots();
      }
      if(ticket == 0)
         State[STATE_LAST_SL] = sl;
      SaveState();
      code = ticket == 0 ? SendRequest(request, "open", side) : SendRequest(request, "close", -side);

      if(!IsRequote(code) && !IsRejected(code))
      {
         const bool is_filled = IsLive && !is_in_doubt && WaitForFill();
         return is_filled || IsAccepted(code) ? (uint)TRADE_RETCODE_DONE : code;
      }
      if(!is_in_doubt)
         ClearPendingOrder();
      if(IsRejected(code))
         break;
   }
   return code;
}

bool ClosePosition(const int index, const double lots)
{
   const uint code = SendDeal(-Positions[index].side, lots, 0.0, 0.0, Positions[index].ticket, Positions[index].lots);
   return code == TRADE_RETCODE_DONE;
}

void ModifyPosition(const int index, const double sl, const double tp)
{
   MqlTradeRequest request = {};
   request.action = TRADE_ACTION_SLTP;
   request.position = Positions[index].ticket;
   request.sl = sl;
   request.tp = tp;
   const bool should_retry_earlier = ShouldRetry;
   for(int attempt = 0; attempt < MAX_ATTEMPTS; attempt++)
   {
      ShouldRetry = should_retry_earlier;
      if(!IsRequote(SendRequest(request, "modify", Positions[index].side)))
         return;
   }
}

//--- The order rule ---------------------------------------------------------------------------------------------------

// Closes every position that is not on `retained_side`; 0 closes all.
Outcome ClosePositions(const int retained_side)
{
   Outcome outcome = OUTCOME_REFUSED;
   for(int index = 0; index < PositionCount; index++)
      if(Positions[index].side != retained_side && ClosePosition(index, Positions[index].lots))
         outcome = OUTCOME_TRADED;
   ReadPositions();
   return outcome;
}

// Moves the levels of the positions last resized before `cutoff_time`. An SL only tightens; a level of 0 is skipped.
void TrailLevels(const int side, const double sl, const double tp, const long cutoff_time)
{
   const double tolerance = 0.5 / PointsPerUnit;
   for(int index = 0; index < PositionCount; index++)
   {
      if(Positions[index].update_time >= cutoff_time)
         continue;
      if(sl != 0.0 && (Positions[index].sl == 0.0 || side * (sl - Positions[index].sl) > tolerance))
         ModifyPosition(index, sl, tp != 0.0 ? tp : Positions[index].tp);
      else if(tp != 0.0 && MathAbs(tp - Positions[index].tp) > tolerance)
         ModifyPosition(index, Positions[index].sl, tp);
   }
}

// Closes `step_count` lot steps, oldest position first, and leaves no remainder below the minimum volume.
Outcome ReducePosition(const long step_count)
{
   const long min_steps = CountLotSteps(GetMinLots());
   long remaining_steps = step_count;
   Outcome outcome = OUTCOME_HELD;
   for(int index = 0; index < PositionCount && remaining_steps > 0; index++)
   {
      const long position_steps = CountLotSteps(Positions[index].lots);
      long closed_steps = position_steps;
      double lots = Positions[index].lots;
      if(position_steps > remaining_steps)
      {
         closed_steps = remaining_steps < position_steps - min_steps ? remaining_steps : position_steps - min_steps;
         if(closed_steps < min_steps)
            break;
         lots = NormalizeDouble((double)closed_steps * GetLotStep(), 8);
      }
      if(!ClosePosition(index, lots))
         return outcome == OUTCOME_TRADED ? OUTCOME_TRADED : OUTCOME_REFUSED;
      outcome = OUTCOME_TRADED;
      remaining_steps -= closed_steps;
   }
   return outcome;
}

// Opens as much of `requested_lots` as the free margin and the symbol's volume limits allow.
Outcome IncreasePosition(const int side, const double requested_lots, const double sl, const double tp)
{
   double order_sl = sl;
   double order_tp = tp;
   if(PositionCount > 0 && !IsHedging)  // the order's levels replace the position's
   {
      if(tp == 0.0)
         order_tp = Positions[0].tp;
      if(Positions[0].sl != 0.0 && (sl == 0.0 || side * (Positions[0].sl - sl) > 0.0))
         order_sl = Positions[0].sl;
   }
   double margin = 0.0;
   if(!OrderCalcMargin(side == SIDE_BUY ? ORDER_TYPE_BUY : ORDER_TYPE_SELL, _Symbol, 1.0, Quote.ask, margin))
      return OUTCOME_REFUSED;
   const double lot_cost = margin + (Quote.ask - Quote.bid) * ComputePriceUnitValue() + COMMISSION;
   const double affordable_lots = lot_cost > 0.0 ? AccountInfoDouble(ACCOUNT_MARGIN_FREE) / lot_cost : requested_lots;
   const double volume_limit = SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_LIMIT);
   double lots = MathMin(MathMin(requested_lots, affordable_lots), SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_MAX));
   if(volume_limit > 0.0)
      lots = MathMin(lots, volume_limit - SumLots(side));
   lots = RoundLotsDown(lots);
   if(lots == 0.0)
      return affordable_lots < GetMinLots() ? OUTCOME_NO_MARGIN : OUTCOME_HELD;
   const uint code = SendDeal(side, lots, order_sl, order_tp, 0, 0.0);
   if(code == TRADE_RETCODE_DONE)
      return OUTCOME_TRADED;
   return code == TRADE_RETCODE_NO_MONEY ? OUTCOME_NO_MARGIN : OUTCOME_REFUSED;
}

// Closes the other side, trails, then resizes the position to `target_steps`. A resize below `min_resize` is skipped.
Outcome ApplyTarget(const int side, const long target_steps, const double sl, const double tp, const double min_resize,
                    const long cutoff_time)
{
   const bool has_opposite = SumLots(-side) > 0.0;
   if(has_opposite)
   {
      const Outcome closing_outcome = ClosePositions(side);
      if(SumLots(-side) > 0.0)
         return closing_outcome;
   }
   TrailLevels(side, sl, tp, cutoff_time);

   const double current_lots = SumLots(side);
   const long step_change = target_steps - CountLotSteps(current_lots);
   const double lots = MathAbs((double)step_change) * GetLotStep();
   Outcome outcome = OUTCOME_HELD;
   if(lots < MathMax(GetMinLots(), min_resize) - 1e-9)
      outcome = current_lots > 0.0 ? OUTCOME_HELD : OUTCOME_CHOSE_FLAT;
   else if(step_change < 0)
      outcome = ReducePosition(-step_change);
   else if(IsReplay || PositionCount < TICKET_COUNT_THRESHOLD || lots * TICKET_COUNT_THRESHOLD >= current_lots)
      outcome = IncreasePosition(side, lots, sl, tp);
   return has_opposite ? OUTCOME_TRADED : outcome;
}

// A position keeps its levels for `trail_after` bars after its last resize.
long ComputeTrailCutoff(const long timeframe, const long trail_after)
{
   return ((long)Quote.time / timeframe - trail_after + 1) * timeframe;
}

// Closes everything once the daily loss limit is reached, and gives a position without an SL the last entry's SL or
// closes it.
void WatchPositions()
{
   UpdateDailyLoss();
   if((long)Quote.time < NextWatchTime)
      return;
   bool is_safe = true;
   for(int index = 0; index < PositionCount; index++)
   {
      bool must_close = State[STATE_IS_HALTED] != 0.0;
      if(!must_close && Positions[index].sl == 0.0)
      {
         if(State[STATE_LAST_SL] > 0.0)
            ModifyPosition(index, State[STATE_LAST_SL], Positions[index].tp);
         must_close = PositionSelectByTicket(Positions[index].ticket) && PositionGetDouble(POSITION_SL) == 0.0;
      }
      if(must_close && !ClosePosition(index, Positions[index].lots))
         is_safe = false;
   }
   if(!is_safe)
      NextWatchTime = (long)Quote.time + RETRY_SECONDS;
}

//--- Replay of signals.csv --------------------------------------------------------------------------------------------

// Reads the next row with SignalSymbol and SignalSeed into NextSignal.
void ReadNextSignal()
{
   HasNextSignal = false;
   while(!HasNextSignal && !FileIsEnding(SignalHandle))
   {
      const string time_text = FileReadString(SignalHandle);
      if(time_text == "")
         continue;
      const string symbol = FileReadString(SignalHandle);
      NextSignal.position = StringToDouble(FileReadString(SignalHandle));
      const string sl_text = FileReadString(SignalHandle);
      NextSignal.tp = StringToDouble(FileReadString(SignalHandle));
      NextSignal.trail_after = StringToInteger(FileReadString(SignalHandle));
      NextSignal.timeframe = StringToInteger(FileReadString(SignalHandle));
      const long seed = StringToInteger(FileReadString(SignalHandle));
      NextSignal.time = (long)StringToTime(time_text);
      NextSignal.sl = StringToDouble(sl_text);
      NextSignal.has_levels = sl_text != "";
      if(NextSignal.time <= 0 || NextSignal.timeframe <= 0)
      {
         StopExpert(StringFormat("the row at %s in %s is malformed", time_text, SignalFile));
         return;
      }
      HasNextSignal = symbol == SignalSymbol && seed == SignalSeed;
   }
}

bool OpenSignals()
{
   if(IsLive)
      return StopExpert("SignalFile can be replayed only in the Strategy Tester");
   SignalHandle = FileOpen(SignalFile, FILE_READ | FILE_CSV | FILE_ANSI | FILE_COMMON | FILE_SHARE_READ, ',');
   if(SignalHandle == INVALID_HANDLE)
      return StopExpert(StringFormat("cannot open %s in Common\\Files (error %d)", SignalFile, GetLastError()));
   string header = FileReadString(SignalHandle);
   while(!FileIsLineEnding(SignalHandle) && !FileIsEnding(SignalHandle))
      header = StringFormat("%s,%s", header, FileReadString(SignalHandle));
   if(header != SIGNAL_HEADER)
      return StopExpert(StringFormat("expected the header %s in %s, got %s", SIGNAL_HEADER, SignalFile, header));
   ReadNextSignal();
   if(!HasNextSignal)
      return StopExpert(StringFormat("%s has no row with SignalSymbol %s and SignalSeed %I64d", SignalFile,
                                     SignalSymbol, SignalSeed));
   return true;
}

Outcome ApplySignal()
{
   ReadPositions();
   const int side = CurrentSignal.position > 0.0 ? SIDE_BUY : SIDE_SELL;
   double lots = MathAbs(CurrentSignal.position);
   if(!CurrentSignal.has_levels)
      lots = MathMin(lots, SumLots(side));
   if(lots == 0.0)
      return PositionCount > 0 ? ClosePositions(0) : OUTCOME_CHOSE_FLAT;
   const long cutoff_time = ComputeTrailCutoff(CurrentSignal.timeframe, CurrentSignal.trail_after);
   return ApplyTarget(side, CountLotSteps(lots), CurrentSignal.sl, CurrentSignal.tp, 0.0, cutoff_time);
}

//--- The model --------------------------------------------------------------------------------------------------------

#ifdef HAS_MODEL
long     ModelHandle = INVALID_HANDLE;
long     LastLoggedBarTime = 0;
MqlRates Rates[WINDOW_LENGTH];
double   BarInput[WINDOW_LENGTH * BAR_FIELD_COUNT];  // oldest bar first: time, open, high, low, close, tick volume
double   AccountInput[ACCOUNT_INPUT_SIZE];
float    ActionOutput[ACTION_SIZE];                  // size, TP and SL to buy, then to sell; each from 0 to 1

bool RunModel()
{
   if(!OnnxRun(ModelHandle, ONNX_NO_CONVERSION, BarInput, AccountInput, ActionOutput))
      return StopExpert(StringFormat("OnnxRun failed with error %d", GetLastError()));
   for(int index = 0; index < ACTION_SIZE; index++)
      if(!MathIsValidNumber((double)ActionOutput[index]))
         return StopExpert("the model returned an action that is not a finite number");
   return true;
}

// Runs the embedded sample inputs, and compares the actions with those that neuronet computed. One sample in four may
// differ, because rounding can reorder ties in a model that ranks its inputs.
bool CheckModel()
{
   const int bar_value_count = WINDOW_LENGTH * BAR_FIELD_COUNT;
   int mismatch_count = 0;
   int offset = 0;
   for(int sample = 0; sample < SAMPLE_COUNT; sample++)
   {
      for(int index = 0; index < bar_value_count; index++)
         BarInput[index] = ModelSamples[offset++];
      for(int index = 0; index < ACCOUNT_INPUT_SIZE; index++)
         AccountInput[index] = ModelSamples[offset++];
      if(!RunModel())
         return false;
      double error = 0.0;
      for(int index = 0; index < ACTION_SIZE; index++)
         error = MathMax(error, MathAbs((double)ActionOutput[index] - ModelSamples[offset++]));
      if(error > 1e-4)
         mismatch_count++;
   }
   if(4 * mismatch_count > SAMPLE_COUNT)
      return StopExpert(StringFormat("the self-check failed: %d of %d samples differ from neuronet's actions",
                                     mismatch_count, SAMPLE_COUNT));
   return true;
}

// Sets the deposit, the reserve (the rest of the balance, which the model does not see) and the order rule's ranges.
bool SizeRule()
{
   const double balance = AccountInfoDouble(ACCOUNT_BALANCE);
   const bool is_resumed = State[STATE_DEPOSIT] > 0.0 && State[STATE_DEPOSIT_INPUT] == Deposit &&
                           (double)(long)TimeCurrent() - State[STATE_DECIDED_BAR] < STATE_LIFETIME;
   if(!is_resumed)
   {
      if(balance <= 0.0 || Deposit > balance)
         return StopExpert(StringFormat("the balance of %.2f does not cover Deposit", balance));
      State[STATE_DEPOSIT_INPUT] = Deposit;
      State[STATE_DEPOSIT] = Deposit > 0.0 ? Deposit : MathMin(balance, MODEL_DEPOSIT);
      State[STATE_RESERVE] = balance - State[STATE_DEPOSIT];
      State[STATE_PREVIOUS_BALANCE] = 0.0;
   }
   const double contract_size = SymbolInfoDouble(_Symbol, SYMBOL_TRADE_CONTRACT_SIZE);
   if(contract_size <= 0.0 || GetLotStep() <= 0.0)
      return StopExpert("the terminal has not loaded the symbol's specification");
   const double model_lots = MODEL_MAX_LOTS * MODEL_CONTRACT_SIZE / contract_size;
   const double scaled_lots = model_lots * State[STATE_DEPOSIT] / MODEL_DEPOSIT;
   RuleMaxLots = MaxLots > 0.0 ? MaxLots : MathMax(RoundLotsDown(scaled_lots), GetMinLots());
   if(RuleMaxLots < GetMinLots())
      return StopExpert(StringFormat("MaxLots must be at least %g, got %g", GetMinLots(), MaxLots));
   if(MaxLots == 0.0 && RuleMaxLots > 1.01 * scaled_lots)
      return StopExpert(StringFormat("the minimum of %g lots exceeds the model's exposure; set MaxLots", RuleMaxLots));
   RuleMaxTP = MODEL_MAX_TP * MathPow(10.0, (double)(_Digits - MODEL_DIGITS));
   RuleMaxSL = MODEL_MAX_SL * MathPow(10.0, (double)(_Digits - MODEL_DIGITS));
   return true;
}

bool LoadModel()
{
   LastLoggedBarTime = 0;
   if(PeriodSeconds(_Period) != MODEL_TIMEFRAME)
      return StopExpert(StringFormat("the model needs a %s chart", MODEL_TIMEFRAME_NAME));
   string currency = MODEL_CURRENCY;
   if(currency == "")  // the model was trained in units of the quoted price
      currency = SymbolInfoString(_Symbol, SYMBOL_CURRENCY_PROFIT);
   if(AccountInfoString(ACCOUNT_CURRENCY) != currency)
      return StopExpert(StringFormat("the model needs an account in %s, got %s", currency,
                                     AccountInfoString(ACCOUNT_CURRENCY)));
   ModelHandle = OnnxCreateFromBuffer(ModelGraph, ONNX_USE_CPU_ONLY);
   const ulong bar_shape[2] = {WINDOW_LENGTH, BAR_FIELD_COUNT};
   const ulong account_shape[2] = {1, ACCOUNT_INPUT_SIZE};
   const ulong action_shape[2] = {1, ACTION_SIZE};
   if(ModelHandle == INVALID_HANDLE || !OnnxSetInputShape(ModelHandle, 0, bar_shape) ||
      !OnnxSetInputShape(ModelHandle, 1, account_shape) || !OnnxSetOutputShape(ModelHandle, 0, action_shape))
      return StopExpert(StringFormat("cannot load the ONNX model (error %d)", GetLastError()));
   Print(TRAINING_NOTE);
   return SizeRule() && CheckModel();
}

// Fills BarInput with the closed bars. Returns false while the terminal has too few.
bool ReadBars(const long bar_time)
{
   const int count = CopyRates(_Symbol, _Period, 1, WINDOW_LENGTH, Rates);
   const bool is_complete = count == WINDOW_LENGTH || SeriesInfoInteger(_Symbol, _Period, SERIES_SYNCHRONIZED) != 0;
   if(count < MIN_BAR_COUNT || !is_complete || (long)Rates[count - 1].time >= bar_time)
      return false;
   for(int row = 0; row < WINDOW_LENGTH; row++)
   {
      const int padding = WINDOW_LENGTH - count;  // a short history repeats its oldest bar, which the model ignores
      const int source = row > padding ? row - padding : 0;
      const int offset = row * BAR_FIELD_COUNT;
      BarInput[offset] = (double)(long)Rates[source].time;
      BarInput[offset + 1] = Rates[source].open;
      BarInput[offset + 2] = Rates[source].high;
      BarInput[offset + 3] = Rates[source].low;
      BarInput[offset + 4] = Rates[source].close;
      BarInput[offset + 5] = (double)Rates[source].tick_volume;
      if((long)Rates[source].time > LastLoggedBarTime)
      {
         LastLoggedBarTime = (long)Rates[source].time;
         WriteLog(StringFormat("bar,%I64d,%.17g,%.17g,%.17g,%.17g,%I64d\n", LastLoggedBarTime, Rates[source].open,
                               Rates[source].high, Rates[source].low, Rates[source].close, Rates[source].tick_volume));
      }
   }
   return true;
}

// Fills AccountInput. Returns false if the deposit is lost.
bool ReadAccount()
{
   const double balance = AccountInfoDouble(ACCOUNT_BALANCE) - State[STATE_RESERVE];
   const double equity = AccountInfoDouble(ACCOUNT_EQUITY) - State[STATE_RESERVE];
   if(balance <= 0.0 || equity <= 0.0)
      return StopExpert(StringFormat("the deposit of %.2f is lost", State[STATE_DEPOSIT]));
   ReadPositions();
   double long_gain = 0.0;
   double short_gain = 0.0;
   double age_penalty = 0.0;
   for(int index = 0; index < PositionCount; index++)
   {
      const bool is_long = Positions[index].side == SIDE_BUY;
      const double move = is_long ? Quote.bid - Positions[index].price : Positions[index].price - Quote.ask;
      const double gain = move * Positions[index].lots;
      long_gain += is_long ? gain : 0.0;
      short_gain += is_long ? 0.0 : gain;
      age_penalty += (double)((long)Quote.time - Positions[index].open_time) * MathAbs(gain);
   }
   const double price_unit_value = ComputePriceUnitValue();
   const bool is_first = State[STATE_PREVIOUS_BALANCE] == 0.0;
   AccountInput[0] = balance;
   AccountInput[1] = equity;
   AccountInput[2] = is_first ? balance : State[STATE_PREVIOUS_BALANCE];
   AccountInput[3] = is_first ? equity : State[STATE_PREVIOUS_EQUITY];
   AccountInput[4] = SumLots(SIDE_BUY);
   AccountInput[5] = SumLots(SIDE_SELL);
   AccountInput[6] = long_gain * price_unit_value;
   AccountInput[7] = short_gain * price_unit_value;
   AccountInput[8] = age_penalty * price_unit_value / AGE_SCALE;
   AccountInput[9] = RuleMaxLots;
   State[STATE_PREVIOUS_BALANCE] = balance;
   State[STATE_PREVIOUS_EQUITY] = equity;
   return true;
}

// Computes and logs the action for the bar that opened at `bar_time`. Returns false if there is none to apply.
bool DecideAction(const long bar_time)
{
   // After a reconnection the quotes are current before the bars are.
   const long max_bar_length = MODEL_TIMEFRAME + (_Period == PERIOD_MN1 ? DAY_SECONDS : 0);
   if((long)Quote.time - bar_time >= max_bar_length || !ReadBars(bar_time))
      return false;
   State[STATE_DECIDED_BAR] = (double)bar_time;
   const bool is_ready = !(IsLive && CountRequestedDeals(bar_time) > 0) && ReadAccount();
   SaveState();
   if(!is_ready || !RunModel())
      return false;
   WriteLog(StringFormat("decision,%I64d,%.17g,%.17g", bar_time, Quote.bid, Quote.ask));
   for(int index = 0; index < ACCOUNT_INPUT_SIZE; index++)
      WriteLog(StringFormat(",%.17g", AccountInput[index]));
   for(int index = 0; index < ACTION_SIZE; index++)
      WriteLog(StringFormat(",%.9g", (double)ActionOutput[index]));
   WriteLog("\n");
   return true;
}

// Converts ActionOutput to a target position with an SL and a TP, and applies it.
Outcome ApplyAction()
{
   ReadPositions();
   const double net_size = (double)ActionOutput[0] - (double)ActionOutput[3];
   const int side = net_size > 0.0 ? SIDE_BUY : SIDE_SELL;
   const int offset = side == SIDE_BUY ? 0 : 3;
   const double lots = MathMin(MathAbs(net_size), 1.0) * RuleMaxLots;
   if(lots < GetMinLots() - 1e-9)
   {
      if(PositionCount > 0)
         return ClosePositions(0);
      return MathAbs(net_size) < FLAT_THRESHOLD ? OUTCOME_CHOSE_FLAT : OUTCOME_BELOW_MINIMUM_LOT;
   }

   // Distances are in points from the entry price, rounded to whole ticks.
   const double tick = MathMax(MathRound(SymbolInfoDouble(_Symbol, SYMBOL_TRADE_TICK_SIZE) * PointsPerUnit), 1.0);
   const double tp_distance = MathFloor((double)ActionOutput[offset + 1] * RuleMaxTP / tick + 0.5) * tick;
   const double sl_distance = MathFloor((double)ActionOutput[offset + 2] * RuleMaxSL / tick + 0.5) * tick;
   const double stops_level = MathMax((double)SymbolInfoInteger(_Symbol, SYMBOL_TRADE_STOPS_LEVEL), 1.0);
   const double min_distance = stops_level + (Quote.ask - Quote.bid) * PointsPerUnit + PRICE_TOLERANCE;
   const double entry = (side == SIDE_BUY ? Quote.ask : Quote.bid) * PointsPerUnit;
   const double tp = MathFloor(entry + side * tp_distance + 0.5) / PointsPerUnit;
   const double sl = MathFloor(entry - side * sl_distance + 0.5) / PointsPerUnit;
   if(tp_distance <= 2.0 * min_distance || sl_distance <= min_distance || tp <= 0.0 || sl <= 0.0)
      return PositionCount > 0 ? ClosePositions(0) : OUTCOME_BAD_STOPS;

   long target_steps = (long)(lots / GetLotStep() + 0.5 + 1e-9);
   if((double)target_steps * GetLotStep() > RuleMaxLots + 1e-9)
      target_steps--;
   return ApplyTarget(side, target_steps, sl, tp, BAND * RuleMaxLots, ComputeTrailCutoff(MODEL_TIMEFRAME, TRAIL_AFTER));
}
#endif

//--- Event handlers ---------------------------------------------------------------------------------------------------

// Applies the current action or signal. After a transient rejection, it schedules a retry with exponential backoff.
void ExecuteDecision()
{
   ShouldRetry = false;
   Outcome outcome = OUTCOME_HELD;
   if(IsReplay)
      outcome = ApplySignal();
#ifdef HAS_MODEL
   else
      outcome = ApplyAction();
#endif
   NextRetryTime = ShouldRetry ? (long)Quote.time + RetryDelay : 0;
   const double max_delay = MathMin((double)MAX_BACKOFF_SECONDS, (double)PeriodSeconds(_Period) / MIN_ATTEMPTS_PER_BAR);
   RetryDelay = (long)MathMin(2.0 * (double)RetryDelay, max_delay);
   WriteLog(StringFormat("outcome,%I64d,%d\n", (long)Quote.time, (int)outcome));
   if(IsLive)
   {
      WatchPositions();
      FileFlush(LogHandle);
   }
}

void StartDecision()
{
   DecisionTime = (long)Quote.time;
   RetryDelay = 1;
   ExecuteDecision();
}

// When the terminal starts, OnInit can run before the login, and the account's properties are still empty.
bool IsAccountLoaded()
{
   return AccountInfoString(ACCOUNT_CURRENCY) != "";
}

bool InitializeExpert()
{
   IsInitialized = true;
   IsHedging = AccountInfoInteger(ACCOUNT_MARGIN_MODE) == (long)ACCOUNT_MARGIN_MODE_RETAIL_HEDGING;
   LoginNumber = AccountInfoInteger(ACCOUNT_LOGIN);
   if(Deposit < 0.0 || MaxLots < 0.0 || Magic < 1 || MaxDailyLoss <= 0.0 || MaxDailyLoss > 100.0 || MaxSpread < 0.0 ||
      MaxQuoteAge <= 0.0 || MaxEntryDelay <= 0.0 || Deviation < 0)
      return StopExpert("an input is negative, Magic or a time limit is 0, or MaxDailyLoss is not from 0 to 100");
   if(TradedSymbol != "" && StringFind(_Symbol, TradedSymbol) < 0)
      return StopExpert(StringFormat("expected the symbol %s, got %s; if that is its name here, set TradedSymbol",
                                     TradedSymbol, _Symbol));
   if(!IsAccountPermitted() || (IsLive && !AcquireLock()))
      return false;
   if(AccountInfoInteger(ACCOUNT_FIFO_CLOSE) != 0)
      Print("This account closes positions first in, first out: the server may reject separate stops for each");
   LoadState();
   if(IsReplay)
   {
      State[STATE_DEPOSIT] = AccountInfoDouble(ACCOUNT_BALANCE);
      return OpenSignals() && OpenLog();
   }
#ifdef HAS_MODEL
   return LoadModel() && OpenLog();
#else
   return StopExpert("this expert has no model, so SignalFile must be set");
#endif
}

int OnInit()
{
   // Global variables keep their values when the chart or the inputs change.
   IsInitialized = false;
   HasFailed = false;
   HasNextSignal = false;
   NextRetryTime = 0;
   NextWatchTime = 0;
   DoubtStartTime = 0;
   LastEquity = 0.0;
   IsLive = MQLInfoInteger(MQL_TESTER) == 0;
   IsReplay = SignalFile != "";
   PointsPerUnit = MathRound(MathPow(10.0, (double)_Digits));
   return !IsAccountLoaded() || InitializeExpert() ? INIT_SUCCEEDED : INIT_FAILED;
}

void OnDeinit(const int reason)
{
#ifdef HAS_MODEL
   if(ModelHandle != INVALID_HANDLE)
      OnnxRelease(ModelHandle);
   ModelHandle = INVALID_HANDLE;
#endif
   if(LogHandle != INVALID_HANDLE)
      FileClose(LogHandle);
   if(SignalHandle != INVALID_HANDLE)
      FileClose(SignalHandle);
   if(HasLock)
      GlobalVariableDel(LockName);
   LogHandle = INVALID_HANDLE;
   SignalHandle = INVALID_HANDLE;
   HasLock = false;
}

void OnTick()
{
   if(!IsInitialized && IsAccountLoaded())
      InitializeExpert();
   if(HasFailed)
   {
      ExpertRemove();
      return;
   }
   if(!IsInitialized || !ReadQuote())
      return;
   if(IsLive)
   {
      IsOrderInDoubt();
      WatchPositions();
   }
   while(HasNextSignal && NextSignal.time <= (long)Quote.time)
   {
      CurrentSignal = NextSignal;
      ReadNextSignal();
      // A row is obsolete if a later one is due too: the test starts after it, or its bar is missing.
      if(!(HasNextSignal && NextSignal.time > CurrentSignal.time && NextSignal.time <= (long)Quote.time))
         StartDecision();
   }
#ifdef HAS_MODEL
   const long bar_time = (long)iTime(_Symbol, _Period, 0);
   if(!IsReplay && (double)bar_time > State[STATE_DECIDED_BAR])
   {
      NextRetryTime = 0;
      if(DecideAction(bar_time))
         StartDecision();
   }
#endif
   if(NextRetryTime != 0 && (long)Quote.time >= NextRetryTime)
      ExecuteDecision();
}
