// The part of the MQL5 language and API that the expert may use, with the signatures of the MQL5 Reference.
// Every call goes to one callback, which tests/mql5/host.py implements. Enumerators have arbitrary, distinct values.

#ifndef input
#define input
#endif

typedef unsigned char uchar;
typedef unsigned int uint;
typedef unsigned long ulong;
enum datetime : long {};

struct string {
    char text[512];
    string(const char *source = "") : text{} {
        for (int index = 0; source[index]; index++) text[index] = source[index];
    }
};
inline bool operator==(const string &left, const string &right) { return !__builtin_strcmp(left.text, right.text); }
inline bool operator!=(const string &left, const string &right) { return !(left == right); }

enum ENUM_TIMEFRAMES { PERIOD_M1 = 100, PERIOD_MN1 };
enum ENUM_MQL_INFO_INTEGER { MQL_TESTER = 200 };
enum ENUM_SERIES_INFO_INTEGER { SERIES_SYNCHRONIZED = 300 };
enum ENUM_FILE_POSITION { SEEK_END = 400 };
enum ENUM_ACCOUNT_INFO_DOUBLE { ACCOUNT_BALANCE = 500, ACCOUNT_EQUITY, ACCOUNT_MARGIN_FREE };
enum ENUM_ACCOUNT_INFO_INTEGER { ACCOUNT_LOGIN = 600, ACCOUNT_TRADE_MODE, ACCOUNT_MARGIN_MODE, ACCOUNT_FIFO_CLOSE };
enum ENUM_ACCOUNT_INFO_STRING { ACCOUNT_CURRENCY = 700 };
enum ENUM_ACCOUNT_TRADE_MODE { ACCOUNT_TRADE_MODE_DEMO = 800, ACCOUNT_TRADE_MODE_CONTEST, ACCOUNT_TRADE_MODE_REAL };
enum ENUM_ACCOUNT_MARGIN_MODE { ACCOUNT_MARGIN_MODE_RETAIL_NETTING = 900, ACCOUNT_MARGIN_MODE_RETAIL_HEDGING };
enum ENUM_SYMBOL_INFO_DOUBLE {
    SYMBOL_VOLUME_MIN = 1000, SYMBOL_VOLUME_MAX, SYMBOL_VOLUME_STEP, SYMBOL_VOLUME_LIMIT, SYMBOL_TRADE_TICK_SIZE,
    SYMBOL_TRADE_CONTRACT_SIZE
};
enum ENUM_SYMBOL_INFO_INTEGER { SYMBOL_TRADE_STOPS_LEVEL = 1100, SYMBOL_TRADE_EXEMODE, SYMBOL_FILLING_MODE };
enum ENUM_SYMBOL_INFO_STRING { SYMBOL_CURRENCY_PROFIT = 1200 };
enum ENUM_SYMBOL_TRADE_EXECUTION {
    SYMBOL_TRADE_EXECUTION_REQUEST = 1300, SYMBOL_TRADE_EXECUTION_INSTANT, SYMBOL_TRADE_EXECUTION_MARKET
};
enum ENUM_POSITION_PROPERTY_DOUBLE {
    POSITION_VOLUME = 1400, POSITION_PRICE_OPEN, POSITION_SL, POSITION_TP, POSITION_PROFIT, POSITION_SWAP
};
enum ENUM_POSITION_PROPERTY_INTEGER { POSITION_TYPE = 1500, POSITION_MAGIC, POSITION_TIME, POSITION_TIME_UPDATE };
enum ENUM_POSITION_PROPERTY_STRING { POSITION_SYMBOL = 1600 };
enum ENUM_POSITION_TYPE { POSITION_TYPE_BUY = 1700, POSITION_TYPE_SELL };
enum ENUM_DEAL_PROPERTY_DOUBLE { DEAL_PROFIT = 1800, DEAL_SWAP, DEAL_COMMISSION };
enum ENUM_DEAL_PROPERTY_INTEGER { DEAL_MAGIC = 1900, DEAL_REASON };
enum ENUM_DEAL_PROPERTY_STRING { DEAL_SYMBOL = 2000 };
enum ENUM_DEAL_REASON { DEAL_REASON_EXPERT = 2100, DEAL_REASON_SL };
enum ENUM_ORDER_PROPERTY_INTEGER { ORDER_MAGIC = 2200 };
enum ENUM_ORDER_PROPERTY_STRING { ORDER_SYMBOL = 2300 };
enum ENUM_TRADE_REQUEST_ACTIONS { TRADE_ACTION_DEAL = 2400, TRADE_ACTION_SLTP };
enum ENUM_ORDER_TYPE { ORDER_TYPE_BUY = 2500, ORDER_TYPE_SELL };
enum ENUM_ORDER_TYPE_FILLING { ORDER_FILLING_FOK = 2600, ORDER_FILLING_IOC, ORDER_FILLING_RETURN };
enum ENUM_ORDER_TYPE_TIME { ORDER_TIME_GTC = 2700 };

const int INVALID_HANDLE = -1, INIT_SUCCEEDED = 0, INIT_FAILED = 1, SYMBOL_FILLING_FOK = 1, SYMBOL_FILLING_IOC = 2;
const int FILE_READ = 1, FILE_WRITE = 2, FILE_CSV = 8, FILE_TXT = 16, FILE_ANSI = 32, FILE_SHARE_READ = 128;
const int FILE_COMMON = 4096;
const ulong ONNX_NO_CONVERSION = 1, ONNX_USE_CPU_ONLY = 2;
const uint TRADE_RETCODE_REQUOTE = 10004, TRADE_RETCODE_REJECT = 10006, TRADE_RETCODE_CANCEL = 10007,
           TRADE_RETCODE_PLACED = 10008, TRADE_RETCODE_DONE = 10009, TRADE_RETCODE_DONE_PARTIAL = 10010,
           TRADE_RETCODE_INVALID = 10013, TRADE_RETCODE_TRADE_DISABLED = 10017, TRADE_RETCODE_MARKET_CLOSED = 10018,
           TRADE_RETCODE_NO_MONEY = 10019, TRADE_RETCODE_PRICE_CHANGED = 10020, TRADE_RETCODE_PRICE_OFF = 10021,
           TRADE_RETCODE_INVALID_EXPIRATION = 10022, TRADE_RETCODE_TOO_MANY_REQUESTS = 10024,
           TRADE_RETCODE_NO_CHANGES = 10025, TRADE_RETCODE_CLIENT_DISABLES_AT = 10027, TRADE_RETCODE_FROZEN = 10029,
           TRADE_RETCODE_INVALID_FILL = 10030, TRADE_RETCODE_ONLY_REAL = 10032, TRADE_RETCODE_HEDGE_PROHIBITED = 10046;

struct MqlRates { datetime time; double open, high, low, close; long tick_volume; int spread; long real_volume; };
struct MqlTick { datetime time; double bid, ask, last; ulong volume; long time_msc; uint flags; double volume_real; };
struct MqlTradeRequest {
    ENUM_TRADE_REQUEST_ACTIONS action; ulong magic, order; string symbol; double volume, price, stoplimit, sl, tp;
    ulong deviation; ENUM_ORDER_TYPE type; ENUM_ORDER_TYPE_FILLING type_filling; ENUM_ORDER_TYPE_TIME type_time;
    datetime expiration; string comment; ulong position, position_by;
};
struct MqlTradeResult {
    uint retcode; ulong deal, order; double volume, price, bid, ask; string comment; uint request_id;
    int retcode_external;
};

string _Symbol;
ENUM_TIMEFRAMES _Period = PERIOD_M1;
int _Digits;

namespace shim {
// `kind` is the argument's type: i int, u uint, l long, U ulong, d double, s string, e enumerator, p pointer.
struct Argument { long kind, integer; double real; };
extern "C" {
void (*host_callback)(const char *name, const Argument *arguments, int count, Argument *result);
}
inline Argument pack(int value) { return {'i', value, 0}; }
inline Argument pack(uint value) { return {'u', value, 0}; }
inline Argument pack(long value) { return {'l', value, 0}; }
inline Argument pack(datetime value) { return {'l', value, 0}; }
inline Argument pack(ulong value) { return {'U', (long)value, 0}; }
inline Argument pack(double value) { return {'d', 0, value}; }
inline Argument pack(const char *value) { return {'s', (long)value, 0}; }
inline Argument pack(const string &value) { return pack(value.text); }
inline Argument pack(const void *value) { return {'p', (long)value, 0}; }
template <class T> requires(__is_enum(T)) Argument pack(T value) { return {'e', value, 0}; }
template <class... Types> Argument call(const char *name, const Types &...values) {
    const Argument arguments[] = {pack(values)..., {}};
    Argument result = {};
    host_callback(name, arguments, sizeof...(values), &result);
    return result;
}
}

#define CALL(...) shim::call(__func__ __VA_OPT__(,) __VA_ARGS__)
#define VOID(...) { CALL(__VA_ARGS__); }
#define REAL(...) { return CALL(__VA_ARGS__).real; }
#define INTEGER(type, ...) { return (type)CALL(__VA_ARGS__).integer; }
#define TEXT(...) { return (const char *)CALL(__VA_ARGS__).integer; }
#define ARRAY(values) (const void *)values, (long)sizeof values

inline double MathMin(double left, double right) { return left < right ? left : right; }
inline double MathMax(double left, double right) { return left > right ? left : right; }
inline double MathAbs(double value) { return __builtin_fabs(value); }
inline double MathFloor(double value) { return __builtin_floor(value); }
inline double MathRound(double value) { return __builtin_round(value); }
inline double MathPow(double base, double exponent) { return __builtin_pow(base, exponent); }
inline bool MathIsValidNumber(double value) { return __builtin_isfinite(value); }
double NormalizeDouble(double value, int digits) REAL(value, digits)

template <class... Types> void Print(const Types &...values) VOID(values...)
template <class... Types> void Alert(const Types &...values) VOID(values...)
template <class... Types> string StringFormat(string format, const Types &...values) TEXT(format, values...)
int StringFind(string text, string match) INTEGER(int, text, match)
double StringToDouble(string text) REAL(text)
long StringToInteger(string text) INTEGER(long, text)
datetime StringToTime(string text) INTEGER(datetime, text)

int GetLastError() { return 0; }
void ExpertRemove() VOID()
void Sleep(int milliseconds) VOID(milliseconds)
int MQLInfoInteger(ENUM_MQL_INFO_INTEGER property) INTEGER(int, property)
datetime TimeCurrent() INTEGER(datetime)
datetime TimeTradeServer() INTEGER(datetime)
int PeriodSeconds(ENUM_TIMEFRAMES period) INTEGER(int)

bool GlobalVariableCheck(string name) INTEGER(bool, name)
double GlobalVariableGet(string name) REAL(name)
datetime GlobalVariableSet(string name, double value) INTEGER(datetime, name, value)
bool GlobalVariableTemp(string name) INTEGER(bool, name)
bool GlobalVariableDel(string name) INTEGER(bool, name)
void GlobalVariablesFlush() {}

int FileOpen(string name, int flags, short delimiter = '\t') INTEGER(int, name, flags, (int)delimiter)
bool FileSeek(int handle, long offset, ENUM_FILE_POSITION origin) INTEGER(bool, handle, offset, origin)
uint FileWriteString(int handle, string text) INTEGER(uint, handle, text)
string FileReadString(int handle) TEXT(handle)
bool FileIsEnding(int handle) INTEGER(bool, handle)
bool FileIsLineEnding(int handle) INTEGER(bool, handle)
void FileFlush(int handle) VOID(handle)
void FileClose(int handle) VOID(handle)

datetime iTime(string symbol, ENUM_TIMEFRAMES period, int shift) INTEGER(datetime, symbol, shift)
long SeriesInfoInteger(string symbol, ENUM_TIMEFRAMES period, ENUM_SERIES_INFO_INTEGER property) INTEGER(long, property)
template <ulong N> int CopyRates(string symbol, ENUM_TIMEFRAMES period, int start, int count, MqlRates (&rates)[N])
    INTEGER(int, symbol, start, count, ARRAY(rates))
bool SymbolInfoTick(string symbol, MqlTick &tick) INTEGER(bool, symbol, (const void *)&tick)
double SymbolInfoDouble(string symbol, ENUM_SYMBOL_INFO_DOUBLE property) REAL(property)
long SymbolInfoInteger(string symbol, ENUM_SYMBOL_INFO_INTEGER property) INTEGER(long, property)
string SymbolInfoString(string symbol, ENUM_SYMBOL_INFO_STRING property) TEXT(property)
double AccountInfoDouble(ENUM_ACCOUNT_INFO_DOUBLE property) REAL(property)
long AccountInfoInteger(ENUM_ACCOUNT_INFO_INTEGER property) INTEGER(long, property)
string AccountInfoString(ENUM_ACCOUNT_INFO_STRING property) TEXT(property)

int PositionsTotal() INTEGER(int)
ulong PositionGetTicket(int index) INTEGER(ulong, index)
bool PositionSelect(string symbol) INTEGER(bool, symbol)
bool PositionSelectByTicket(ulong ticket) INTEGER(bool, ticket)
double PositionGetDouble(ENUM_POSITION_PROPERTY_DOUBLE property) REAL(property)
long PositionGetInteger(ENUM_POSITION_PROPERTY_INTEGER property) INTEGER(long, property)
string PositionGetString(ENUM_POSITION_PROPERTY_STRING property) TEXT(property)
int OrdersTotal() { return 0; }
ulong OrderGetTicket(int index) { return 0; }
long OrderGetInteger(ENUM_ORDER_PROPERTY_INTEGER property) { return 0; }
string OrderGetString(ENUM_ORDER_PROPERTY_STRING property) { return ""; }
bool HistorySelect(datetime start, datetime end) INTEGER(bool, start, end)
int HistoryDealsTotal() INTEGER(int)
ulong HistoryDealGetTicket(int index) INTEGER(ulong, index)
double HistoryDealGetDouble(ulong ticket, ENUM_DEAL_PROPERTY_DOUBLE property) REAL(ticket, property)
long HistoryDealGetInteger(ulong ticket, ENUM_DEAL_PROPERTY_INTEGER property) INTEGER(long, ticket, property)
string HistoryDealGetString(ulong ticket, ENUM_DEAL_PROPERTY_STRING property) TEXT(ticket, property)
bool OrderSend(MqlTradeRequest &request, MqlTradeResult &result)
    INTEGER(bool, (const void *)&request, (const void *)&result)
bool OrderCalcMargin(ENUM_ORDER_TYPE type, string symbol, double lots, double price, double &margin)
    INTEGER(bool, lots, price, (const void *)&margin)
bool OrderCalcProfit(ENUM_ORDER_TYPE type, string symbol, double lots, double open, double close, double &profit)
    INTEGER(bool, type, lots, open, close, (const void *)&profit)

template <ulong N> long OnnxCreateFromBuffer(const uchar (&model)[N], ulong flags) INTEGER(long, ARRAY(model))
template <ulong N> bool OnnxSetInputShape(long handle, long index, const ulong (&shape)[N])
    INTEGER(bool, index, ARRAY(shape))
template <ulong N> bool OnnxSetOutputShape(long handle, long index, const ulong (&shape)[N])
    INTEGER(bool, index, ARRAY(shape))
template <ulong A, ulong B, ulong C>
bool OnnxRun(long handle, ulong flags, double (&bars)[A], double (&account)[B], float (&action)[C])
    INTEGER(bool, ARRAY(bars), ARRAY(account), ARRAY(action))
bool OnnxRelease(long handle) { return true; }

#undef CALL
#undef VOID
#undef REAL
#undef INTEGER
#undef TEXT
#undef ARRAY

extern "C" {
int OnInit();
void OnDeinit(const int reason);
void OnTick();
}
